// The CUDA backend against the stand-in. None of this is a run on a GPU.
#include "executor/cuda/backend.hpp"

#include <cstdlib>

#include <unistd.h>

#include "api/measuring/run.hpp"
#include "executor/job.hpp"
#include "executor/self_check/self_check.hpp"
#include "support/catch.hpp"

namespace rankcast {
namespace {

void check_all_passed(const Value& report) {
  REQUIRE_FALSE(report.at("checks").items().empty());
  for (const Value& check : report.at("checks").items()) {
    INFO(to_json(check));
    CHECK(check.at("passed").as_bool());
  }
}

WorkerOptions workers_in(const char* folder, BackendKind backend) {
  setenv("RANKCAST_WORKERS", folder, 1);
  return {.backend = backend, .threads = 1, .timeout_s = 120};
}

/// The tiled attention under another name, for heads of `kLeastWidth` or more.
template <Count kLeastWidth, bool kCorrect = true>
cuda::FusedAttention fusion() {
  return {"Fusion", "1", [](cuda::Queue& queue, Launch launch) -> std::optional<std::string> {
            auto& op = std::get<kernel::Attend>(launch.kernel);
            if (op.qk_dim < kLeastWidth) return "too narrow";
            op.causal = op.causal && kCorrect;
            cuda::launch_kernel(queue, launch);
            return std::nullopt;
          }};
}

TEST_CASE("a fused attention that is missing, wrong or never runs is replaced, with a warning") {
  using Loader = cuda::FusedAttention (*)();
  const auto [load, warning] = GENERATE(table<Loader, const char*>({
      {[]() -> cuda::FusedAttention { throw std::runtime_error("no Fusion here"); }, "no Fusion here"},
      {fusion<1, false>, "Fusion's fused attention failed the self-check"},
      {fusion<1000>,
       "Fusion declined every shape of the self-check, such as length 192 with 4 heads of 64 (too narrow)"},
  }));
  Job job;
  const Value description = make_cuda_backend(job, {}, load)->describe();
  CHECK(description.at("attention") == Value("tiled"));
  REQUIRE(description.at("warnings").items().size() == 1);
  CHECK_THAT(description.at("warnings").items().front().as_text(), Catch::Matchers::StartsWith(warning));
}

TEST_CASE("the backend names the attention that has run since the self-check") {
  Job job;
  const auto backend = make_cuda_backend(job, {}, fusion<10>);
  const auto attention_after = [&](DType dtype, Count width) {
    for (const checks::KernelCase& example : checks::kernel_cases(true)) {
      const auto* op = std::get_if<kernel::Attend>(&example.kernel);
      if (op == nullptr || op->qk_dim != width || example.operands[0].dtype != dtype) continue;
      CHECK(checks::check_kernel(*backend, example).passed());
    }
    return backend->describe().at("attention").as_text();
  };
  const auto warnings = [&] { return to_json(backend->describe().at("warnings")); };

  CHECK(attention_after(DType::bf16, 8) == "tiled");
  CHECK(warnings() == "[]");
  backend->start_measuring();
  CHECK(attention_after(DType::fp32, 12) == "tiled");
  backend->start_measuring();
  CHECK(attention_after(DType::bf16, 12) == "Fusion");
  CHECK(warnings() == "[]");
  CHECK(attention_after(DType::bf16, 8) == "Fusion and tiled");
  CHECK_THAT(warnings(), Catch::Matchers::Contains("heads of 8 (too narrow)"));
}

TEST_CASE("failures on the CUDA backend say what failed and where") {
  Job job;
  const auto backend = make_cuda_backend(job, {});
  CHECK_THROWS_WITH(backend->allocate(Tier::device, 3 * kGiB),
                    "CUDA out of memory: tried to allocate 3072 MiB with 2048 MiB available");

  const OwnedTensor tensor(*backend, Tier::device, DType::fp32, 1 << 20);
  CHECK(backend->memory().peak >= tensor.bytes());
  backend->connect(job.world());
  CHECK_THROWS_AS(
      backend->exchange(Stream::gather, {CollectiveKind::all_gather, job.world(), tensor.slice(0, 1), tensor}),
      std::invalid_argument);

  backend->call(Stream::disk_write, [] { throw std::runtime_error("the disk is full"); });
  CHECK_THROWS_AS(backend->finish(Stream::disk_write), StreamError);

  try {
    RANKCAST_CHECK(cudaErrorMemoryAllocation);
    FAIL("no exception");
  } catch (const std::runtime_error& error) {
    CHECK(std::string(error.what()).starts_with("CUDA: out of memory (cudaErrorMemoryAllocation at backend_test.cpp:"));
  }
}

TEST_CASE("without a driver, the real CUDA worker names the CPU backend") {
  if (access("/proc/driver/nvidia", F_OK) == 0 || access(RANKCAST_REAL_WORKERS "/rankcast-worker-cuda", X_OK) != 0)
    return;
  CHECK_THROWS_WITH(run_self_check(workers_in(RANKCAST_REAL_WORKERS, BackendKind::cuda), 1),
                    Catch::Matchers::EndsWith("no NVIDIA driver is installed. The CPU backend can: use --backend cpu"));
}

#ifdef RANKCAST_MPI
constexpr Rank kCheckedRanks = 2;
#else
constexpr Rank kCheckedRanks = 1;
#endif

TEST_CASE("the CUDA backend passes the full self-check on the stand-in") {
  check_all_passed(run_self_check(workers_in(RANKCAST_STAND_IN_WORKERS, BackendKind::cuda), kCheckedRanks));
}

#ifdef RANKCAST_MPI
TEST_CASE("ranks that each see only their own GPU are refused") {
  setenv("CUDA_VISIBLE_DEVICES", "0", 1);
  CHECK_THROWS_WITH(run_self_check(workers_in(RANKCAST_STAND_IN_WORKERS, BackendKind::cuda), 2),
                    Catch::Matchers::Contains("--gpu-bind=none"));
  unsetenv("CUDA_VISIBLE_DEVICES");
}

TEST_CASE("on two ranks of the stand-in, the CUDA backend trains with the CPU backend's losses") {
  const char* keys = GENERATE(
      R"({"model": {"model_type": "llama", "hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2,
                    "num_attention_heads": 4, "num_key_value_heads": 2, "vocab_size": 99},
          "zero_stage": 3, "precision": "fp32", "recompute": "full", "grad_accum": 2})",
      R"({"model": {"model_type": "mixtral", "hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2,
                    "num_attention_heads": 4, "num_key_value_heads": 2, "vocab_size": 99, "num_local_experts": 4},
          "zero_stage": 2, "precision": "fp32", "ep": 2})",
      R"({"model": {"model_type": "gpt2", "n_embd": 32, "n_layer": 2, "n_head": 4, "vocab_size": 99, "n_positions": 16},
          "zero_stage": 3, "precision": "bf16", "offload_optimizer": "cpu", "offload_param": "cpu"})");
  INFO(keys);
  ScenarioRequest request{.keys = parse_json(keys)};
  request.keys["gpus"] = 2;
  request.keys["seq_len"] = 12;
  request.keys["lr"] = 0.01;
  request.keys["deepspeed"] = parse_json(R"({"zero_optimization": {"reduce_bucket_size": 5000}})");
  const auto train = [&](const char* folder, BackendKind backend) {
    return run(resolve_for_executor(request, backend), workers_in(folder, backend), {.steps = 3}).losses();
  };
  const std::vector<double> expected = train(RANKCAST_REAL_WORKERS, BackendKind::cpu);
  const std::vector<double> losses = train(RANKCAST_STAND_IN_WORKERS, BackendKind::cuda);
  REQUIRE(losses.size() == 3);
  const double margin = request.keys.at("precision") == Value("bf16") ? 5e-3 : 1e-5;
  for (std::size_t step = 0; step < losses.size(); ++step)
    CHECK(losses[step] == Approx(expected[step]).epsilon(0).margin(margin));
}
#endif

}  // namespace
}  // namespace rankcast
