#include <algorithm>
#include <string>

#include <fmt/core.h>

#include "graph/traced.hpp"
#include "lowering/lower.hpp"
#include "program/check.hpp"
#include "simulator/simulate.hpp"
#include "support/catch.hpp"

namespace rankcast::test {
namespace {

std::string model_of(const char* family, int layers, bool tied = false) {
  return fmt::format(R"("model": {{"model_type": "{}", "num_hidden_layers": {}, "hidden_size": 64, "vocab_size": 203,
      "intermediate_size": 96, "num_attention_heads": 8, "num_key_value_heads": 8, "tie_word_embeddings": {}}})",
                     family, layers, tied);
}

void check_sound(const std::string& keys) {
  INFO(keys);
  const std::vector<std::string> faults = check_programs(lower(scenario_of(keys), RankDetail::distinct));
  CAPTURE(faults);
  CHECK(faults.empty());
}

/// The operations of a pass from its weight pass on.
Pass weight_pass_of(const Pass& backward) {
  const Cut& start = *std::ranges::find(backward.cuts, Cut::Kind::weight_pass, &Cut::kind);
  return {{backward.ops.begin() + start.position, backward.ops.end()}};
}

}  // namespace

TEST_CASE("every schedule gives sound programs, whatever else the job does") {
  const std::string schedule = GENERATE("1f1b", "zero_bubble", "zbv", "dualpipe", "dualpipev");
  for (
      const char* settings : {
          R"("framework": "megatron", "zero_stage": 1, "overlap_comm": true, "tp": 2, "sequence_parallel": true)",
          R"("framework": "megatron", "tp": 2, "attention": "fused_softmax", "recompute": "full", "recompute_layers": 1)",
          R"("framework": "megatron", "precision": "fp8", "lora_rank": 4)",
          R"("framework": "fsdp2", "objective": "dpo", "loss": "fused_linear_ce", "kernels": "fused")",
          R"("framework": "fsdp2", "recompute": "full", "activation_offload": true, "tiled_mlp": true, "cp": 2)",
      }) {
    check_sound(fmt::format(R"({}, "gpus": 16, "pp": 4, "grad_accum": 8, "schedule": "{}", {})",
                            model_of("llama", 9, true), schedule, settings));
  }
}

TEST_CASE("multi-token prediction gives sound programs wherever it is placed") {
  const std::string model = GENERATE(model_of("llama", 4), model_of("mixtral", 4));
  for (const char* settings : {
           R"("pp": 2)",
           R"("pp": 4, "pipeline_layout": "Ett|t|tmm|L")",
           R"("pp": 4, "pipeline_layout": "Ett|ttmm||L", "schedule": "zero_bubble")",
           R"("pp": 2, "pipeline_layout": "Ett|tt|mm|L")",
           R"("pp": 2, "schedule": "dualpipev")",
           R"("pp": 4, "schedule": "dualpipe")",
       }) {
    for (const char* framework :
         {R"("framework": "megatron", "zero_stage": 1, "overlap_comm": true)", R"("framework": "fsdp2")"}) {
      check_sound(
          fmt::format(R"({}, "gpus": 8, "grad_accum": 8, "mtp_layers": 2, {}, {})", model, framework, settings));
    }
  }
  for (const char* layout : {"Ett|ttmL", "Ett|tt|m|L"}) {
    check_sound(fmt::format(R"({}, "framework": "fsdp2", "gpus": 4, "pp": 2, "grad_accum": 2, "mtp_layers": 1,
                               "pipeline_layout": "{}")",
                            model_of("llama", 4, true), layout));
  }
}

TEST_CASE("its stage keeps a copy of the embedding, and hands on every depth's hidden state") {
  const std::string keys = model_of("llama", 4) + R"(, "framework": "megatron", "gpus": 4, "pp": 4, "mtp_layers": 2,
                                                     "pipeline_layout": "Ett|tt|mm|L")";
  std::vector<Count> copies, sent;
  for (Rank rank = 0; rank < 4; ++rank) {
    const ModelGraph graph = traced(keys, rank);
    copies.push_back(std::ranges::count(graph.parameters, true, &LocalParameter::tied_across_stages));
    const Cut& last = graph.chunks[0].forward.cuts.back();
    sent.push_back(last.kind == Cut::Kind::output ? std::ssize(last.tensors) : 0);
  }
  CHECK(copies == std::vector<Count>{1, 0, 1, 0});
  CHECK(sent == std::vector<Count>{1, 1, 3, 0});
}

TEST_CASE("a stage may have no layers, and a rank no weights") {
  for (const char* framework : {"megatron", "fsdp2", "deepspeed"}) {
    check_sound(fmt::format(R"({}, "gpus": 8, "pp": 4, "grad_accum": 4, "pipeline_layout": [0, 2, 0, 0],
                               "framework": "{}", "zero_stage": {})",
                            model_of("llama", 2), framework, framework == std::string("fsdp2") ? 3 : 1));
  }
}

TEST_CASE("the two ends of DualPipe cut their gradient buffers into the same buckets") {
  check_sound(R"("model": {"model_type": "llama", "num_hidden_layers": 4}, "framework": "megatron", "gpus": 8, "pp": 4,
                 "grad_accum": 8, "schedule": "dualpipe", "zero_stage": 1, "overlap_comm": true)");
}

TEST_CASE("the weight pass has the matmuls of the weight gradients, and no others") {
  const ModelGraph graph =
      traced(model_of("llama", 4) + R"(, "framework": "megatron", "gpus": 2, "pp": 2, "schedule": "zero_bubble")", 1);
  const Chunk& split = graph.split_chunks.at(0);
  const Count forward = matmul_macs(graph, split.forward);
  CHECK(matmul_macs(graph, split.backward) == 2 * forward);
  CHECK(matmul_macs(graph, weight_pass_of(split.backward)) == forward);
}

TEST_CASE("PyTorch keeps a stage's activations until its weight pass, and a store of matmuls only their operands") {
  const auto freed_by_weight_pass = [](const char* framework) {
    const ModelGraph graph = traced(fmt::format(R"({}, "framework": "{}", "gpus": 2, "pp": 2, "seq_len": 2048,
        "attention": "eager", "schedule": "zero_bubble")",
                                                model_of("llama", 4), framework));
    const Chunk& split = graph.split_chunks.at(0);
    return static_cast<double>(-bytes_of(graph, weight_pass_of(split.backward)).kept) /
           static_cast<double>(bytes_of(graph, split.forward).kept);
  };
  CHECK(freed_by_weight_pass("fsdp2") > 1);
  CHECK(freed_by_weight_pass("megatron") < 0.1);  // attention's scores, which are most of it, have gone
}

TEST_CASE("PyTorch keeps a receive buffer for every micro-batch, and Megatron none") {
  const auto growth = [](const char* framework) {
    const auto peak = [&](int micro_batches) {
      const Scenario job = scenario_of(fmt::format(R"({}, "framework": "{}", "gpus": 3, "pp": 3, "grad_accum": {})",
                                                   model_of("llama", 3), framework, micro_batches));
      return simulate(lower(job), *job.machine).ranks.at(1).usage.tensor_bytes.at_rest;
    };
    return peak(18) - peak(8);
  };
  constexpr Bytes kBoundary = Bytes{64} * 64 * 2;
  CHECK(growth("fsdp2") == kBoundary * 2 * 10);
  CHECK(growth("megatron") == 0);
}

TEST_CASE("the simulated bubble shrinks with each schedule's closed form") {
  const auto step_time = [](const char* schedule) {
    const Scenario job = scenario_of(fmt::format(
        R"("model": {{"model_type": "llama", "num_hidden_layers": 8, "vocab_size": 1024}}, "framework": "megatron",
           "gpus": 4, "pp": 4, "grad_accum": 8, "seq_len": 8192, {})",
        schedule));
    return simulate(lower(job), *job.machine).step_time;
  };
  const Nanoseconds plain = step_time(R"("vpp": 1)");
  const Nanoseconds interleaved = step_time(R"("vpp": 2)");
  // Of 8 + 3 turns, interleaving saves 1.5.
  CHECK(static_cast<double>(interleaved) / static_cast<double>(plain) == Approx(9.5 / 11).margin(0.02));
  CHECK(step_time(R"("schedule": "zero_bubble")") < plain);
  CHECK(step_time(R"("schedule": "zbv")") < interleaved);
  CHECK(step_time(R"("schedule": "dualpipev")") < interleaved);
}

TEST_CASE("a cache flush does not wait for a receive that is posted ahead") {
  const Scenario job = scenario_of(R"("model": "llama-3.1-70b", "framework": "fsdp2", "gpus": 64, "tp": 4, "pp": 8,
      "grad_accum": 16, "seq_len": 4096, "schedule": "dualpipe")");
  CHECK(simulate(lower(job), *job.machine).step_time > 0);
}

TEST_CASE("recompute_layers repeats that many layers of each virtual stage") {
  const auto repeated = [](int layers) {
    const ModelGraph graph = traced(fmt::format(R"({}, "framework": "megatron", "gpus": 2, "pp": 2, "vpp": 2,
        "grad_accum": 2, "recompute": "full", "recompute_layers": {})",
                                                model_of("llama", 12), layers));
    const Chunk& chunk = graph.chunks.at(1);
    const Count forward = matmul_macs(graph, chunk.forward);
    return (matmul_macs(graph, chunk.backward) - 2 * forward) * 3 / forward;
  };
  CHECK(repeated(1) == 1);
  CHECK(repeated(2) == 2);
  CHECK(repeated(0) == 3);
  CHECK(repeated(9) == 3);
}

TEST_CASE("DualPipe holds two copies of the model, and a V schedule one tied embedding") {
  const auto held = [](const char* schedule) {
    Count elements = 0;
    for (const Rank rank : {0, 1}) {
      const ModelGraph graph = traced(fmt::format(R"({}, "framework": "fsdp2", "gpus": 2, "pp": 2, "grad_accum": 4,
          "schedule": "{}")",
                                                  model_of("llama", 4, true), schedule),
                                      rank);
      for (const LocalParameter& parameter : graph.parameters) elements += parameter.elements;
    }
    return elements;
  };
  const Count model = parameter_count(*scenario_of(model_of("llama", 4, true)).model);
  CHECK(held("1f1b") == model + Count{203} * 64);
  CHECK(held("zbv") == model);
  CHECK(held("dualpipe") == 2 * model);
}

}  // namespace rankcast::test
