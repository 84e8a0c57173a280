#include <string>

#include "lowering/lower.hpp"
#include "model/resolve.hpp"
#include "program/check.hpp"
#include "simulator/simulate.hpp"
#include "support/catch.hpp"

namespace rankcast {
namespace {

// Two layers of 4 x 64 x 64 + 3 x 64 x 128 + 2 x 64, an embedding and a head of 512 x 64, and a norm.
constexpr Count kLayerParameters = 41'088;
constexpr Count kRootParameters = 65'600;
constexpr Count kParameters = 2 * kLayerParameters + kRootParameters;

Scenario small_llama(const std::string& keys) {
  ScenarioRequest request{.keys = parse_json("{" + keys + "}")};
  request.defaults = parse_json(R"({"gpus": 4, "seq_len": 32, "machine": "dgx-h100"})");
  request.keys["model"] = parse_json(R"({"model_type": "llama", "num_hidden_layers": 2, "hidden_size": 64,
      "intermediate_size": 128, "num_attention_heads": 4, "vocab_size": 512, "tie_word_embeddings": false})");
  return resolve_scenario(request).scenario;
}

Prediction predicted(const std::string& keys) {
  const Scenario scenario = small_llama(keys);
  const ProgramSet program_set = lower(scenario);
  for (const std::string& fault : check_programs(program_set)) FAIL(fault);
  return simulate(program_set, *scenario.machine);
}

RankUsage usage_of(const std::string& keys) { return predicted(keys).ranks.front().usage; }

double per_parameter(Bytes bytes) { return static_cast<double>(bytes) / kParameters; }

Bytes sent(const RankUsage& usage, CollectiveKind kind) {
  return usage.collectives[static_cast<std::size_t>(kind)].bytes;
}

}  // namespace

TEST_CASE("each framework rests at its documented bytes a parameter") {
  // Transformer Engine keeps a stand-in gradient for each shape of a layer's matrices.
  static constexpr Bytes kPlaceholders = 2 * (kLayerParameters - 128);
  const auto [keys, expected] = GENERATE(table<std::string, double>({
      {R"("framework": "ddp", "gpus": 1)", 12},
      {R"("framework": "ddp")", 12 + 4},
      {R"("framework": "ddp", "precision": "bf16_pure")", 6 + 2},
      {R"("framework": "fsdp1")", 12.0 / 4},
      {R"("framework": "fsdp2", "shard_group": 2)", 12.0 / 2},
      {R"("framework": "megatron", "zero_stage": 0)", 18 + per_parameter(kPlaceholders)},
      {R"("framework": "megatron", "zero_stage": 1)", 6 + 12.0 / 4 + per_parameter(kPlaceholders)},
  }));
  CAPTURE(keys);
  CHECK(per_parameter(usage_of(keys).tensor_bytes.at_rest) == Approx(expected).epsilon(0.005));
}

TEST_CASE("FSDP gathers layers twice, or once if it keeps them, and the root once") {
  const std::string framework = GENERATE(R"("framework": "fsdp1")", R"("framework": "fsdp2")");
  const RankUsage full = usage_of(framework + R"(, "grad_accum": 3, "grad_dtype": "fp32")");
  CHECK(sent(full, CollectiveKind::all_gather) == Count{3} * 2 * (4 * kLayerParameters + kRootParameters));
  CHECK(sent(full, CollectiveKind::reduce_scatter) == Count{3} * 4 * kParameters);
  CHECK(sent(usage_of(framework + R"(, "zero_stage": 2)"), CollectiveKind::all_gather) == 2 * kParameters);
  CHECK(sent(usage_of(framework + R"(, "recompute": "full")"), CollectiveKind::all_gather) ==
        2 * (4 * kLayerParameters + kRootParameters));
}

TEST_CASE("under no_sync FSDP holds whole gradients and reduces them once") {
  const std::string keys =
      GENERATE(R"("framework": "fsdp1")", R"("framework": "fsdp2")") + std::string(R"(, "grad_accum": 3, "no_sync": )");
  const RankUsage held = usage_of(keys + "true");
  CHECK(sent(held, CollectiveKind::reduce_scatter) == 2 * kParameters);
  CHECK(sent(held, CollectiveKind::all_gather) == sent(usage_of(keys + "false"), CollectiveKind::all_gather));
  // Whole 16-bit gradients in place of a quarter of fp32 ones.
  CHECK(per_parameter(held.tensor_bytes.forward - usage_of(keys + "false").tensor_bytes.forward) == Approx(2 - 1));
}

TEST_CASE("under no_sync FSDP1 in stage 2 gathers once a step") {
  const RankUsage usage = usage_of(R"("framework": "fsdp1", "zero_stage": 2, "grad_accum": 3, "no_sync": true)");
  CHECK(sent(usage, CollectiveKind::all_gather) == 2 * kParameters);
}

TEST_CASE("without wrapping, FSDP gathers the whole model at once") {
  const Prediction prediction = predicted(R"("framework": "fsdp1", "fsdp_wrap": "none", "seq_len": 1024)");
  const RankPrediction& rank = prediction.ranks.front();
  CHECK(rank.usage.collectives[static_cast<std::size_t>(CollectiveKind::all_gather)] == Traffic{1, 2 * kParameters});
  CHECK(rank.peak.by_category[static_cast<std::size_t>(Category::gathered_weights)] == 2 * kParameters);
  // The fp32 parameters and their concatenation.
  CHECK(per_parameter(rank.phases[static_cast<std::size_t>(Phase::load)].tensor) == Approx(8).epsilon(0.01));
}

TEST_CASE("Transformer Engine is a setting of its own") {
  const std::string keys = R"("framework": "megatron", "attention": "fused_softmax", "transformer_engine": )";
  CHECK(usage_of(keys + "true").tensor_bytes.at_rest - usage_of(keys + "false").tensor_bytes.at_rest ==
        2 * (kLayerParameters - 128));
}

TEST_CASE("in a pipeline FSDP2 gathers and reduces once a step") {
  const RankUsage usage = usage_of(R"("framework": "fsdp2", "pp": 2, "grad_accum": 4)");
  constexpr Count kFirstStage = kLayerParameters + Count{512} * 64;
  CHECK(sent(usage, CollectiveKind::all_gather) == 2 * kFirstStage);
  CHECK(sent(usage, CollectiveKind::reduce_scatter) == 2 * kFirstStage);
}

TEST_CASE("rank 0 saves the weights, also where another rank stands for it") {
  const Prediction prediction = predicted(R"("zero_stage": 2, "gpus": 1024)");
  const auto saving = [](const RankPrediction& rank) {
    return rank.phases[static_cast<std::size_t>(Phase::save)].host;
  };
  CHECK(prediction.ranks.front().ids == std::vector<Rank>{0});
  CHECK(saving(prediction.ranks.front()) > saving(prediction.ranks.back()) + kParameters);
}

TEST_CASE("a peak outside all modules is named by its tensor") {
  const Prediction prediction = predicted(R"("framework": "fsdp2", "seq_len": 1024)");
  CHECK(prediction.ranks.front().peak.operation == "elementwise for logit gradient");
}

TEST_CASE("DDP and Megatron reduce once a step, however many micro-batches") {
  CHECK(sent(usage_of(R"("framework": "ddp", "grad_accum": 5)"), CollectiveKind::all_reduce) == 4 * kParameters);
  const std::string overlap = GENERATE("true", "false");
  const RankUsage usage =
      usage_of(R"("framework": "megatron", "zero_stage": 1, "grad_accum": 5, "overlap_comm": )" + overlap);
  CHECK(per_parameter(sent(usage, CollectiveKind::reduce_scatter)) == Approx(4).epsilon(0.005));
  CHECK(per_parameter(sent(usage, CollectiveKind::all_gather)) == Approx(2).epsilon(0.005));
}

TEST_CASE("foreach Adam adds a copy of the parameters to the step") {
  const std::string keys = R"("framework": "ddp", "gpus": 1, "param_groups": "single", "optimizer": )";
  const Bytes added =
      usage_of(keys + R"("adamw_foreach")").tensor_bytes.step - usage_of(keys + R"("adamw_fused")").tensor_bytes.step;
  CHECK(per_parameter(added) == Approx(4).epsilon(0.001));
}

TEST_CASE("FSDP's offload leaves no state on the device") {
  const RankUsage usage = usage_of(R"("framework": "fsdp2", "offload_param": "cpu", "offload_optimizer": "cpu")");
  CHECK(usage.tensor_bytes.at_rest < kKiB);
  CHECK(usage.tier_peaks[static_cast<std::size_t>(Tier::pinned)] == (4 + 4) * kParameters / 4);
}

TEST_CASE("the first stage of a pipeline holds activations of more micro-batches than a lone one") {
  const std::string keys = R"("framework": "megatron", "gpus": 2, "pp": 2, "seq_len": 512, "grad_accum": )";
  const auto activations = [&](const char* micro_batches) {
    const TensorBytes bytes = usage_of(keys + micro_batches).tensor_bytes;
    return static_cast<double>(bytes.forward - bytes.at_rest);
  };
  CHECK(activations("8") == activations("2"));
  CHECK(activations("2") > 1.6 * activations("1"));
}

}  // namespace rankcast
