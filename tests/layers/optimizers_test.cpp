// The optimizers that fine-tuners' files name, against their closed forms.
#include <string>

#include "api/planning/simulate.hpp"
#include "model/helpers.hpp"
#include "program/check.hpp"
#include "support/written_scenario.hpp"

namespace rankcast::testing {
namespace {

constexpr const char* kOptimizedJob = R"(framework: ddp, gpus: 1, precision: bf16_pure, seq_len: 128,
  model: {model_type: llama, hidden_size: 1024, intermediate_size: 2048, num_hidden_layers: 1, num_attention_heads: 8,
          vocab_size: 4096})";
constexpr Bytes kTable = Bytes{4096} * 1024, kVectors = Bytes{3} * 1024;
constexpr Bytes kMatrices = 2 * kTable + Bytes{1024} * (4 * 1024 + 3 * 2048);

Bytes state_on_gpu(const std::string& optimizer, std::string_view keys = "") {
  const auto at_rest = [&](const std::string& name) {
    return predict_written({kOptimizedJob, keys, "optimizer: " + name}).ranks[0].usage.tensor_bytes.at_rest;
  };
  return at_rest(optimizer) - at_rest("sgd");
}

TEST_CASE("Adafactor keeps the rows and columns of a matrix, and all of a flat shard") {
  CHECK(state_on_gpu("adafactor") == 4 * (2 * (4096 + 1024) + 4 * 2048 + 3 * (1024 + 2048) + kVectors));
  CHECK(state_on_gpu("adafactor", "framework: deepspeed, zero_stage: 2, precision: bf16") ==
        4 * (kMatrices + kVectors));
}

TEST_CASE("8-bit AdamW leaves small tensors in fp32, and under the Trainer the embedding too") {
  const auto quantised = [](Bytes values) { return 2 * (values + values / 64); };
  CHECK(state_on_gpu("adamw_8bit") == quantised(kMatrices) + 8 * kVectors);
  CHECK(state_on_gpu("adamw_8bit", "training_loop: transformers") ==
        quantised(kMatrices - kTable) + 8 * (kTable + kVectors));
}

TEST_CASE("paged state takes no room from the job, and time only where the GPU is full") {
  CHECK(state_on_gpu("paged_adamw") == 8 * kVectors);
  const auto job = [](const std::string& keys) {
    return simulate(request_of(
        "model: qwen3-4b, framework: ddp, gpus: 1, precision: bf16_pure, recompute: full, seq_len: 512, " + keys));
  };
  CHECK(job("optimizer: paged_adamw_8bit").prediction.step_time == job("optimizer: adamw_8bit").prediction.step_time);
  const Simulation resident = job("optimizer: adamw_8bit, machine: a10g");
  const Simulation paged = job("optimizer: paged_adamw_8bit, machine: a10g");
  CHECK_FALSE(resident.fits());
  CHECK(paged.fits());
  CHECK(paged.step_seconds() > resident.step_seconds() + 0.5);  // 8 GB each way
  CHECK(paged.peak().host > resident.peak().host + 7 * kGiB);
}

TEST_CASE("each of them gives sound programs under every policy") {
  for (const std::string optimizer : {"adafactor", "adamw_8bit", "paged_adamw", "paged_adamw_8bit"}) {
    for (const char* keys :
         {"", "framework: fsdp1", "framework: fsdp2, precision: bf16", "framework: megatron, precision: bf16",
          "framework: fsdp2, offload_param: cpu", "framework: deepspeed, precision: bf16",
          "framework: deepspeed, zero_stage: 1, precision: bf16",
          "framework: deepspeed, zero_stage: 3, precision: bf16",
          "framework: deepspeed, zero_stage: 3, precision: bf16, offload_optimizer: nvme"}) {
      INFO(optimizer << ", " << keys);
      CHECK_THAT(check_programs(lower(written_scenario({kOptimizedJob, "gpus: 2, optimizer: " + optimizer, keys}))),
                 Catch::Equals(std::vector<std::string>()));
    }
  }
}

}  // namespace
}  // namespace rankcast::testing
