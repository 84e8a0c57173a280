// What each mechanism costs. Figures marked as recorded come from DeepSpeed 0.19.6 training the same model on CPU; the
// rest are worked out on paper.
#include <algorithm>

#include "base/error.hpp"
#include "program/check.hpp"
#include "support/catch.hpp"
#include "support/written_scenario.hpp"

namespace rankcast::testing {
namespace {

constexpr std::string_view kRecordedJob = R"(
  machine: h100-sxm, gpus: 2, seq_len: 64, precision: bf16, param_groups: single,
  model: {model_type: llama, hidden_size: 256, intermediate_size: 688, num_hidden_layers: 4, num_attention_heads: 8,
          num_key_value_heads: 2, vocab_size: 5003},
  deepspeed: {optimizer: {type: AdamW}, zero_optimization: {reduce_bucket_size: 500000,
    stage3_prefetch_bucket_size: 400000, stage3_param_persistence_threshold: 2560,
    stage3_max_live_parameters: 1500000, stage3_max_reuse_distance: 1000000}})";
constexpr Count kElements = 5'332'736;
constexpr Count kEmbedding = Count{5003} * 256;
constexpr Count kPersistent = Count{9} * 256;

RankUsage usage_of(std::string_view variation) { return predict_written({kRecordedJob, variation}).ranks[0].usage; }

Traffic traffic(std::string_view variation, CollectiveKind kind) {
  return usage_of(variation).collectives[static_cast<std::size_t>(kind)];
}

Bytes peak_in(const RankUsage& usage, Tier tier) { return usage.tier_peaks[static_cast<std::size_t>(tier)]; }

/// Equal but for scalars and the rotary tables.
auto about(Bytes bytes) { return Approx(static_cast<double>(bytes)).margin(1024); }

struct Message {
  CollectiveKind kind;
  GroupRole role;
  Count elements;
};

/// Rank 0's collectives outside the optimizer step.
std::vector<Message> messages_in_passes(std::string_view variation, Phase phase = Phase::steady_step) {
  const Program program = lower_rank(written_scenario({kRecordedJob, variation}), 0);
  std::vector<Message> messages;
  for (const Call& call : program.calls(phase)) {
    if (program.blocks[call.block].section == Section::step) continue;
    for (const Op& op : program.blocks[call.block].ops) {
      if (op.kind != OpKind::collective) continue;
      const Collective& collective = program.collectives[op.subject];
      const auto operands = program.operands_of(op);
      messages.push_back({collective.kind, program.groups[collective.group].role,
                          std::max(operands.front().elements.scale, operands.back().elements.scale)});
    }
  }
  return messages;
}

std::vector<Count> sizes_of(const std::vector<Message>& messages, CollectiveKind kind) {
  std::vector<Count> sizes;
  for (const Message& message : messages) {
    if (message.kind == kind) sizes.push_back(message.elements);
  }
  return sizes;
}

Count elements_in(const std::vector<Message>& messages, CollectiveKind kind, GroupRole role) {
  Count elements = 0;
  for (const Message& message : messages)
    elements += message.kind == kind && message.role == role ? message.elements : 0;
  return elements;
}

}  // namespace

TEST_CASE("each optimizer class holds the recorded bytes at rest and in its step") {
  const auto [variation, at_rest, step] = GENERATE(table<std::string, Bytes, Bytes>({
      {"zero_stage: 0, precision: fp32", 63'992'964, 85'324'376},
      {"zero_stage: 0", 74'658'436, 127'985'796},
      {"zero_stage: 1, grad_accum: 2, grad_dtype: fp32", 63'993'124, 74'658'624},
      {"zero_stage: 1, precision: fp32", 53'327'496, 74'920'080},
      {"zero_stage: 2", 42'662'024, 64'123'792},
      {"zero_stage: 3", 43'666'573, 59'660'197},
      {"zero_stage: 3, gpus: 1", 86'323'853, 118'320'293},
      {"zero_stage: 3, precision: fp32", 55'336'717, 65'993'037},
  }));
  INFO(variation);
  const TensorBytes bytes = usage_of(variation).tensor_bytes;
  CHECK(bytes.at_rest == about(at_rest));
  CHECK(bytes.step == about(step));
}

TEST_CASE("stage 2 all-reduces the recorded buckets") {
  CHECK(sizes_of(messages_in_passes("zero_stage: 2"), CollectiveKind::all_reduce) ==
        std::vector<Count>{1280768, 352512, 340480, 352256, 340480, 352256, 340480, 352256, 340480, 1280768});
}

TEST_CASE("stage 2 reduces in every micro-batch and stage 1 only once") {
  CHECK(traffic("zero_stage: 1, grad_accum: 3", CollectiveKind::all_reduce).bytes == about(2 * kElements));
  CHECK(traffic("zero_stage: 2, grad_accum: 3", CollectiveKind::all_reduce).bytes == about(3 * (2 * kElements)));
  CHECK(traffic("zero_stage: 2, grad_accum: 3", CollectiveKind::all_gather) == Traffic{1, 2 * kElements});
}

TEST_CASE("stage 3 prefetches and keeps parameters as recorded") {
  CHECK(sizes_of(messages_in_passes("zero_stage: 3"), CollectiveKind::all_gather) ==
        std::vector<Count>{1280768, 339968, 417792, 450560,  339968, 176128, 176128, 176128, 163840,
                           176128,  176128, 176128, 1280768, 176128, 516096, 417792, 274432, 176128,
                           176128,  163840, 176128, 176128,  176128, 163840, 1280768});
}

TEST_CASE("the first micro-batch gathers each matrix alone, and twice") {
  const auto messages = messages_in_passes("zero_stage: 3", Phase::first_step);
  CHECK(sizes_of(messages, CollectiveKind::all_gather).size() == 60);
  CHECK(elements_in(messages, CollectiveKind::all_gather, GroupRole::data) == 2 * (kElements - kPersistent));
}

TEST_CASE("a reuse distance longer than the model saves the second gather") {
  const auto messages =
      messages_in_passes("zero_stage: 3, deepspeed: {zero_optimization: {stage3_max_reuse_distance: 1e9}}");
  CHECK(elements_in(messages, CollectiveKind::all_gather, GroupRole::data) == kElements - kPersistent);
}

TEST_CASE("stage 3 cannot free gathered experts before backward unless layers are recomputed") {
  constexpr std::string_view kMixtral = R"(zero_stage: 3, experts: loop,
    model: {model_type: mixtral, num_local_experts: 4, num_experts_per_tok: 2, intermediate_size: 448, num_hidden_layers: 3})";
  const auto gathered_at_peak = [&](std::string_view variation) {
    const Prediction prediction = predict_written({kRecordedJob, kMixtral, "seq_len: 1024", variation});
    return prediction.ranks[0].peak.by_category[static_cast<std::size_t>(Category::gathered_weights)];
  };
  constexpr Bytes kAllExperts = Bytes{2} * 3 * 4 * 3 * 448 * 256;
  CHECK(gathered_at_peak("recompute: none") > kAllExperts);
  CHECK(gathered_at_peak("recompute: full") < kAllExperts);
}

TEST_CASE("DPO's pass without adapters leaves no gathered experts behind") {
  const Scenario scenario =
      written_scenario({kRecordedJob, R"(zero_stage: 3, lora_rank: 8, objective: dpo, grad_accum: 3,
    model: {model_type: olmoe, num_experts: 4, num_experts_per_tok: 2}, deepspeed: {zero_optimization: {stage3_max_reuse_distance: 0}})"});
  CHECK_THAT(check_programs(lower(scenario)), Catch::Equals(std::vector<std::string>()));
}

TEST_CASE("the auxiliary loss of a recomputed MoE layer keeps the recorded bytes through the step") {
  const std::string job =
      "param_groups: decay, reentrant_checkpoint: false, zero_stage: 1, seq_len: 128, ep: 2, "
      "moe: {num_experts: 8, top_k: 2, every: 2}, recompute: ";
  const Bytes kept = usage_of(job + "full").tensor_bytes.at_rest - usage_of(job + "none").tensor_bytes.at_rest;
  CHECK(kept == Approx(1'558'788).epsilon(0.005));
  CHECK(usage_of(job + "full").tensor_bytes.forward == Approx(100'388'184).epsilon(0.001));
}

TEST_CASE("hpZ gathers over all ranks only once in a step") {
  const auto messages = messages_in_passes(
      "zero_stage: 3, gpus: 4, grad_accum: 3, deepspeed: {zero_optimization: {zero_hpz_partition_size: 2}}");
  CHECK(elements_in(messages, CollectiveKind::all_gather, GroupRole::data) == kElements - kPersistent);
  CHECK(elements_in(messages, CollectiveKind::all_gather, GroupRole::secondary) > 3 * kElements);
}

TEST_CASE("with sequence parallelism gradients travel in fp32, unless the config names a type") {
  const Traffic usual = traffic("zero_stage: 0, cp: 2", CollectiveKind::all_reduce);
  const Traffic narrow = traffic("zero_stage: 0, cp: 2, deepspeed: {seq_parallel_communication_data_type: bf16}",
                                 CollectiveKind::all_reduce);
  CHECK(usual.bytes >= kElements * size_of(DType::fp32));
  CHECK(narrow.bytes < usual.bytes);
}

TEST_CASE("MiCS crosses between copies only with the last micro-batch's shards") {
  const auto messages = messages_in_passes("zero_stage: 3, gpus: 4, shard_group: 2, grad_accum: 3");
  CHECK(elements_in(messages, CollectiveKind::reduce_scatter, GroupRole::shard) == 3 * kElements);
  CHECK(elements_in(messages, CollectiveKind::all_reduce, GroupRole::replica) == kElements / 2);
}

TEST_CASE("a rank that holds only padding of a tensor has no master of it, but joins every collective") {
  // 256 elements in shards of 3 end on rank 85.
  const Scenario scenario = written_scenario({kRecordedJob, "zero_stage: 3, runtime: native, gpus: 96"});
  const Program first = lower_rank(scenario, 0);
  const Program last = lower_rank(scenario, 95);
  CHECK(first.weights.size() - last.weights.size() == 9);
  CHECK(first.collectives.size() == last.collectives.size());
}

TEST_CASE("a few ranks give the peak that simulating every rank finds") {
  const Scenario scenario = written_scenario({kRecordedJob, "zero_stage: 2, gpus: 7"});
  const auto highest_peak = [&](RankDetail detail) {
    Bytes peak = 0;
    for (const RankPrediction& rank : simulate(lower(scenario, detail), *scenario.machine).ranks) {
      peak = std::max(peak, rank.usage.tensor_bytes.step);
    }
    return peak;
  };
  CHECK(highest_peak(RankDetail::representative) == highest_peak(RankDetail::every_rank));
}

TEST_CASE("offload puts 18 bytes an element on the host") {
  constexpr Count kOwned = kElements / 2;
  const RankUsage second = usage_of("zero_stage: 2, offload_optimizer: cpu");
  CHECK(peak_in(second, Tier::pinned) == 10 * kOwned + 2 * kEmbedding);
  CHECK(peak_in(second, Tier::pageable) == about(8 * kOwned));
  CHECK(second.tensor_bytes.at_rest == about(2 * kElements + 2 * kEmbedding));

  const RankUsage third = usage_of("zero_stage: 3, offload_optimizer: cpu, offload_param: cpu");
  CHECK(peak_in(third, Tier::pinned) == (6 + 2) * kOwned);
  CHECK(peak_in(third, Tier::pageable) == about(12 * kOwned));
  CHECK(third.tensor_bytes.at_rest == about(2 * (500'000 + kPersistent)));
}

TEST_CASE("an optimizer on NVMe keeps and rewrites 16 bytes an element") {
  const Prediction prediction =
      predict_written({kRecordedJob, "zero_stage: 3, offload_optimizer: nvme, nvme_path: /nvme"});
  CHECK(peak_in(prediction.ranks[0].usage, Tier::nvme) == 16 * (kElements / 2));
  CHECK(peak_in(prediction.ranks[0].usage, Tier::locked) == 16 * (kElements / 2));
  CHECK(prediction.node.nvme_written_in_step == 16 * kElements);
}

TEST_CASE("swap pools that are too small are refused") {
  const auto lowered = [](const std::string& keys) {
    return lower(written_scenario(
        {kRecordedJob, "zero_stage: 3, nvme_path: /nvme, deepspeed: {zero_optimization: {" + keys + "}}"}));
  };
  CHECK_THROWS_AS(lowered("offload_optimizer: {device: nvme, pipeline_read: true}"), InputError);
  CHECK_THROWS_AS(lowered("offload_param: {device: nvme, max_in_cpu: 0, buffer_size: 600000}"), InputError);
  CHECK_NOTHROW(lowered("offload_param: {device: nvme, max_in_cpu: 0, buffer_size: 700000}"));
}

TEST_CASE("without zero_init the whole model passes through the host and the device") {
  const std::string job = "zero_stage: 3, gpus: 8, zero_init: ";
  const PhaseMemory whole = worst_memory(predict_written({kRecordedJob, job + "false"}), Phase::load);
  const PhaseMemory sharded = worst_memory(predict_written({kRecordedJob, job + "true"}), Phase::load);
  CHECK(whole.tensor > 2 * kElements);
  CHECK(whole.host >= 2 * kElements);
  CHECK(sharded.tensor == about(2 * (kElements / 8 + kEmbedding)));
}

}  // namespace rankcast::testing
