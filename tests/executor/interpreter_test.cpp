#include "executor/interpreter.hpp"

#include <array>
#include <cmath>
#include <csignal>
#include <cstring>
#include <filesystem>
#include <numeric>
#include <random>

#include <fmt/core.h>
#include <sys/resource.h>

#include "base/document.hpp"
#include "base/system_figures.hpp"
#include "executor/cpu/cpu_backend.hpp"
#include "executor/job.hpp"
#include "executor/page_pool.hpp"
#include "lowering/lower.hpp"
#include "model/resolve.hpp"
#include "support/catch.hpp"
#include "support/sketch.hpp"
#include "worker/process.hpp"

namespace rankcast {
namespace {

std::unique_ptr<Backend> lone_backend() {
  Job job;
  return make_cpu_backend(job, {});
}

template <class Work>
std::string error_of(Work work) {
  try {
    work();
  } catch (const std::exception& error) {
    return error.what();
  }
  return "no error";
}

bool mentions(const std::string& text, const std::string& part) { return text.find(part) != std::string::npos; }

/// A program whose first step is what `write` adds.
template <class Writer>
Program one_step(Writer write) {
  Sketch sketch;
  sketch.program().loss = sketch.filled("loss", 4);
  sketch.close(Phase::load, Section::setup);
  write(sketch);
  sketch.close(Phase::first_step);
  return std::move(sketch.program());
}

StepSample run_once(const Program& program, Backend& backend) {
  Interpreter interpreter(program, backend, {});
  interpreter.set_up();
  return interpreter.step();
}

/// One process whose optimizer subtracts `rate` times the gradient: Adam with an epsilon that dwarfs it.
Program descending_program(const Scenario& scenario, float rate) {
  constexpr float kVastEpsilon = 1e6F;
  Program program = lower_rank(scenario, 0);
  for (Kernel& each : program.kernels) {
    if (auto* update = std::get_if<kernel::OptimizerUpdate>(&each)) {
      *update = {.lr = rate * kVastEpsilon, .epsilon = kVastEpsilon, .gradient_scale = update->gradient_scale};
    }
  }
  return program;
}

std::vector<std::vector<Count>> routes_of(const Interpreter& interpreter) {
  std::vector<std::vector<Count>> routes;
  for (const RoutedTokens& load : interpreter.last_step().expert_loads) routes.push_back(load.tokens);
  return routes;
}

/// The slope of the loss along `direction`, over a step short enough that no token changes its expert.
double measured_slope(Interpreter& still, const Operand& tensor, const std::vector<double>& direction) {
  const std::vector<float> weights = still.read(tensor);
  const auto loss_at = [&](double distance) {
    std::vector<float> moved = weights;
    for (std::size_t i = 0; i < moved.size(); ++i) moved[i] += static_cast<float>(distance * direction[i]);
    still.write(tensor, moved);
    return std::pair(still.step().loss, routes_of(still));
  };
  for (double distance = 4e-3;; distance /= 2) {
    const auto ahead = loss_at(distance);
    const auto behind = loss_at(-distance);
    still.write(tensor, weights);
    if (ahead.second == behind.second) return (ahead.first - behind.first) / (2 * distance);
  }
}

}  // namespace

TEST_CASE("The gradients of whole models match finite differences") {
  const std::string sizes =
      "vocab_size: 19, hidden_size: 8, intermediate_size: 12, num_hidden_layers: 2, num_attention_heads: 2, "
      "num_key_value_heads: 1, head_dim: 4, initializer_range: 0.3";
  const std::string gpt2 =
      "model_type: gpt2, vocab_size: 19, n_embd: 8, n_layer: 1, n_head: 2, n_positions: 8, initializer_range: 0.3";
  const auto backend = lone_backend();
  for (const std::string& keys :
       {fmt::format("model: {{model_type: llama, {}}}", sizes),
        fmt::format("model: {{model_type: mistral, sliding_window: 3, {}}}, loss: fused_ce", sizes),
        fmt::format("model: {{model_type: qwen2, tie_word_embeddings: true, {}}}, recompute: full", sizes),
        fmt::format("model: {{model_type: qwen3, {}}}, lora_rank: 2", sizes),
        fmt::format("model: {{model_type: mixtral, num_local_experts: 3, num_experts_per_tok: 2, {}}}", sizes),
        fmt::format(
            "model: {{model_type: qwen3_moe, num_experts: 3, num_experts_per_tok: 2, moe_intermediate_size: 4, {}}}",
            sizes),
        fmt::format("model: {{{}}}", gpt2),
        fmt::format("model: {{{}}}, moe: {{num_experts: 2, residual: true}}", gpt2)}) {
    const std::string common = "runtime: native, machine: cpu, gpus: 1, precision: fp32, seq_len: 6, grad_clip: 0";
    const Scenario scenario =
        resolve_scenario({.keys = parse_yaml(fmt::format("{{{}, {}}}", common, keys), "")}).scenario;
    const Program resting = descending_program(scenario, 0);
    const Program moving = descending_program(scenario, 1);
    Interpreter still(resting, *backend, {.repeat_batch = true});
    Interpreter descended(moving, *backend, {});
    for (Interpreter* each : {&still, &descended}) {
      each->set_up();
      each->step();
    }
    std::mt19937 random(1);
    double steepest = 0;
    for (const WeightLocation& location : resting.weights) {
      const Parameter& parameter = scenario.model->parameters[location.parameter];
      if (!parameter.trainable) continue;
      INFO(keys << ": " << path_of(scenario.model->modules, parameter.module) << "." << parameter.name);
      const std::vector<float> before = still.read(location.values);
      const std::vector<float> after = descended.read(location.values);
      std::vector<double> direction(before.size());
      double slope = 0;
      for (std::size_t i = 0; i < direction.size(); ++i) {
        direction[i] = (random() % 2 == 0 ? 1 : -1) / std::sqrt(static_cast<double>(direction.size()));
        slope += direction[i] * (before[i] - after[i]);
      }
      CHECK(measured_slope(still, location.values, direction) == Approx(slope).epsilon(0.01).margin(2e-4));
      steepest = std::max(steepest, std::abs(slope));
    }
    CHECK(steepest > 0.02);
  }
}

TEST_CASE("Bytes are counted in host order, and the host does not run far ahead of its releases") {
  const Program program = one_step([](Sketch& sketch) {
    for (int round = 0; round < 200; ++round) sketch.release(sketch.filled("temporary", 4 * kMiB));
  });
  const auto backend = lone_backend();
  Interpreter interpreter(program, *backend, {});
  interpreter.set_up();
  interpreter.step();
  CHECK(interpreter.last_step().usage.tensor_bytes == TensorBytes{4, 4 * kMiB + 4, 0, 0, 4 * kMiB + 4});
  CHECK(interpreter.level(Tier::device).most_held == 4 * kMiB + 4);
}

TEST_CASE("A failure names its operation") {
  const std::string unknown = error_of([] {
    run_once(one_step([](Sketch& sketch) {
               const Operand tensor = sketch.filled("tensor", 64);
               sketch.launch(kernel::Opaque{}, {inout(tensor)});
               sketch.fill(tensor);
             }),
             *lone_backend());
  });
  CHECK(unknown.starts_with("elementwise: "));
  const std::string released = error_of([] {
    run_once(
        one_step([](Sketch& sketch) { sketch.fill(sketch.declare("ghost", DType::fp32, 4, Category::temporaries)); }),
        *lone_backend());
  });
  CHECK(released == "fill: ghost is not allocated");
}

TEST_CASE("The page pool keeps tensors apart, takes no faults once warm, and holds little more than is in use") {
  const auto page_faults = [] {
    rusage usage{};
    getrusage(RUSAGE_SELF, &usage);
    return usage.ru_minflt;
  };
  const auto resident = [] { return *system_figure("/proc/self/status", "RssAnon:") * kKiB; };
  PagePool pool;
  const auto filled = [&](Bytes bytes, int value) {
    return static_cast<char*>(std::memset(pool.allocate(bytes), value, bytes));
  };
  // Every other block is freed, and what follows is too large for the holes.
  const auto fragment = [&] {
    std::array<char*, 8> blocks{};
    for (int index = 0; index < 8; ++index) blocks[index] = filled(16 * kMiB + 100, index);
    for (int index = 0; index < 8; index += 2) pool.free(blocks[index], 16 * kMiB + 100);
    char* large = filled(60 * kMiB, 9);
    for (int index = 1; index < 8; index += 2) {
      CHECK((blocks[index][0] == index && blocks[index][16 * kMiB + 99] == index));
      pool.free(blocks[index], 16 * kMiB + 100);
    }
    pool.free(large, 60 * kMiB);
  };
  const Bytes before = resident();
  fragment();
  fragment();
  CHECK(resident() - before < 135 * kMiB);
  const auto faults = page_faults();
  fragment();
  CHECK(page_faults() - faults < 1000);  // of the 48,000 pages that it touches
}

TEST_CASE("The NVMe file takes any offset, length and address, and leaves nothing behind") {
  const TemporaryFolder folder;
  for (const bool uring : {true, false}) {
    DiskFile file({folder.path(), 16 * kKiB, 4, uring});
    CHECK(std::filesystem::is_empty(folder.path()));
    if (!uring) CHECK(file.method().starts_with("threads"));
    constexpr Bytes kLength = 300'001;
    CHECK(file.reserve(10) == 0);
    const Bytes base = file.reserve(kLength);
    PagePool pool;
    auto* const expected = static_cast<unsigned char*>(pool.allocate(kLength));
    file.write(base, expected, kLength);
    std::mt19937 random(2);
    for (int round = 0; round < 25; ++round) {
      const Bytes offset = static_cast<Bytes>(random() % kLength);
      const Bytes bytes = static_cast<Bytes>(random() % (round % 2 == 0 ? kLength : 3000)) % (kLength - offset);
      std::iota(expected + offset, expected + offset + bytes, static_cast<unsigned char>(round));
      file.write(base + offset, expected + offset, bytes);
      std::vector<unsigned char> found(kLength - round);
      file.read(base + round, found.data(), std::ssize(found));
      REQUIRE(std::memcmp(found.data(), expected + round, found.size()) == 0);
    }
  }
}

TEST_CASE("A full or unwritable NVMe folder is named as such") {
  const TemporaryFolder folder;
  CHECK(mentions(error_of([] { DiskFile file({"/proc/self"}); }), "nvme_path /proc/self cannot be written to"));

  DiskFile file({folder.path()});
  rlimit usual{};
  getrlimit(RLIMIT_FSIZE, &usual);
  const rlimit tight{kMiB, usual.rlim_max};
  const auto handler = std::signal(SIGXFSZ, SIG_IGN);
  setrlimit(RLIMIT_FSIZE, &tight);
  const std::string error = error_of([&] { static_cast<void>(file.reserve(2 * kMiB)); });
  setrlimit(RLIMIT_FSIZE, &usual);
  std::signal(SIGXFSZ, handler);
  CHECK(mentions(error, folder.path() + " is full"));
}

}  // namespace rankcast
