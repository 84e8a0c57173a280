#include <algorithm>
#include <string>
#include <vector>

#include <fmt/core.h>

#include "base/document.hpp"
#include "lowering/lower.hpp"
#include "lowering/placement.hpp"
#include "model/resolve.hpp"
#include "program/check.hpp"
#include "simulator/simulate.hpp"
#include "support/catch.hpp"

namespace rankcast {
namespace {

constexpr Count kTokens = 4096, kHidden = 2048, kTopK = 4;

Scenario expert_job(const std::string& keys, Count layers = 2) {
  const std::string defaults = fmt::format(
      "{{model: {{model_type: deepseek_v3, hidden_size: {}, num_hidden_layers: {}, first_k_dense_replace: 0, "
      "n_routed_experts: 32, num_experts_per_tok: {}, n_group: 1, topk_group: 1, moe_intermediate_size: 1024, "
      "num_attention_heads: 8, num_key_value_heads: 8, vocab_size: 1024}}, framework: megatron, zero_stage: 1, "
      "seq_len: {}, gpus: 16}}",
      kHidden, layers, kTopK, kTokens);
  return resolve_scenario({.keys = parse_yaml("{" + keys + "}", "test"), .defaults = parse_yaml(defaults, "test")})
      .scenario;
}

Prediction predicted(const Scenario& job, RankDetail detail = RankDetail::automatic) {
  return simulate(lower(job, detail), *job.machine, {});
}

/// Calls `visit` for each operation of a steady step.
template <class Visit>
void for_each_step_op(const Program& program, Visit visit) {
  for (const Call& call : program.calls(Phase::steady_step))
    std::ranges::for_each(program.blocks[call.block].ops, visit);
}

/// The most that one exchange to the experts brings a rank, counting each copy that the library sends.
double bytes_dispatched(const std::string& keys) {
  const Program program = lower_rank(expert_job(keys), 0);
  double most = 0;
  for_each_step_op(program, [&](const Op& op) {
    if (op.kind != OpKind::collective || program.collectives[op.subject].leg != TokenLeg::dispatch) return;
    const auto bytes = static_cast<double>(program.expected(program.operands_of(op).back().bytes()));
    most = std::max(most, bytes * program.collectives[op.subject].rank_share);
  });
  return most;
}

bool host_reads_counts(const std::string& keys) { return !lower_rank(expert_job(keys), 0).counts.empty(); }

Bytes peak_of(const std::string& keys) {
  Bytes peak = 0;
  for (const RankPrediction& rank : predicted(expert_job(keys, 8)).ranks)
    peak = std::max(peak, rank.usage.tensor_bytes.peak);
  return peak;
}

}  // namespace

TEST_CASE("the expert mesh folds over a whole stage, as in Megatron's example") {
  const Scenario job{.gpus = 1024, .gpus_per_node = 8, .tp = 2, .pp = 8, .ep = 64, .expert_tp = 1};
  const Placement place(job, 128 + 67);
  CHECK(place.size(GroupRole::data) == 64);
  CHECK(place.group(GroupRole::expert) == Group{GroupRole::expert, 192, 1, 64});
  CHECK(place.group(GroupRole::expert_data) == Group{GroupRole::expert_data, 131, 64, 2});
  CHECK(place.size(GroupRole::expert_tensor) == 1);
}

TEST_CASE("each dispatcher moves its own number of copies of a token") {
  constexpr double kRows = 2.0 * kTokens * kHidden;
  const double distinct = 16 * (1 - 28.0 * 27 / (32 * 31));  // ranks that hold one of a token's experts
  CHECK(bytes_dispatched("ep: 16") == kTopK * kRows);
  CHECK(bytes_dispatched("ep: 16, dispatcher: allgather") == 16 * kRows);
  CHECK(bytes_dispatched("ep: 16, dispatcher: deepep") == Approx(distinct * kRows).epsilon(1e-4));
  CHECK(bytes_dispatched("ep: 16, dispatcher: hybridep") == Approx(distinct * kRows).epsilon(1e-4));
  CHECK(bytes_dispatched("ep: 16, dispatch_dtype: fp8") == kTopK * kRows * (1 + 4.0 / 128) / 2);
  CHECK(bytes_dispatched("ep: 16, tp: 2, expert_tp: 1") == kTopK * kRows / 2);
  CHECK(bytes_dispatched("ep: 16, moe: {capacity_factor: 1.5}") == 1.5 * kTopK * kRows);
  CHECK(bytes_dispatched("ep: 16, moe: {capacity_factor: 1.5, pad_to_capacity: false}") == kTopK * kRows);
  CHECK(bytes_dispatched("ep: 16, moe: {capacity_factor: 0.5, pad_to_capacity: false}") == 0.5 * kTopK * kRows);
}

TEST_CASE("only padding spares the host its wait for the counts") {
  for (const char* dispatcher : {"alltoall", "allgather", "deepep", "hybridep"}) {
    const std::string keys = fmt::format("ep: 16, dispatcher: {}", dispatcher);
    INFO(keys);
    CHECK(host_reads_counts(keys));
    const bool pads = keys.ends_with("alltoall") || keys.ends_with("hybridep");
    CHECK(host_reads_counts(keys + ", moe: {capacity_factor: 1}") != pads);
  }
}

TEST_CASE("the checker accepts every dispatcher in every mode") {
  for (const char* dispatcher : {"alltoall", "allgather", "deepep", "hybridep"}) {
    for (const char* mode :
         {"ep: 16, routing: learned", "ep: 4, tp: 2, pp: 2, grad_accum: 2", "ep: 8, expert_tp: 2, dispatch_dtype: fp8",
          "expert_tp: 2, precision: fp8, fp8_recipe: current, fp8_swiglu_input: true, recompute_modules: [moe_act]",
          "ep: 8, moe: {capacity_factor: 1}, recompute: full",
          "ep: 16, framework: fsdp2, zero_stage: 3, tp: 2, expert_tp: 1, recompute: full"}) {
      const std::string keys = fmt::format("dispatcher: {}, shared_expert_overlap: {}, {}", dispatcher,
                                           std::string(dispatcher) != "allgather", mode);
      INFO(keys);
      CHECK_THAT(check_programs(lower(expert_job(keys))), Catch::Equals(std::vector<std::string>()));
    }
  }
}

TEST_CASE("recomputing moe_act frees the activation's output in all layers but one") {
  const Bytes output = 2 * kTokens * kTopK * 1024;
  const Bytes saved = peak_of("ep: 16") - peak_of("ep: 16, recompute_modules: [moe_act]");
  CHECK(saved >= 7 * output);
  CHECK(saved <= 8 * output);
  CHECK(peak_of("ep: 16, recompute_modules: [moe]") < peak_of("ep: 16, recompute_modules: [moe_act, shared_experts]"));
}

TEST_CASE("overlapped shared experts shorten the step") {
  // Large micro-batches, so that the host does not set the pace.
  CHECK(predicted(expert_job("ep: 16, micro_batch: 8, shared_expert_overlap: true")).step_time <
        predicted(expert_job("ep: 16, micro_batch: 8")).step_time);
}

TEST_CASE("a gated activation's input in fp8 saves a byte for each value, also where the activation runs again") {
  constexpr Count kLayers = 8, kWidth = 2048;
  const std::string job = "ep: 8, precision: fp8, fp8_recipe: blockwise, pp: 2, grad_accum: 1, ";
  const auto saved = [&](const char* more) {
    const auto forward = [&](const char* narrow) {
      return predicted(expert_job(job + more + narrow, 2 * kLayers)).ranks[0].usage.tensor_bytes.forward;
    };
    return static_cast<double>(forward(", fp8_swiglu_input: false") - forward(", fp8_swiglu_input: true"));
  };
  const double routed_and_shared = kLayers * kTokens * (kTopK + 1) * kWidth;
  CHECK(saved("recompute: none") == Approx(routed_and_shared).epsilon(0.15));
  CHECK(saved("recompute_modules: [moe_act]") == Approx(routed_and_shared).epsilon(0.15));
}

TEST_CASE("each layer's busiest rank sets the time, and a rank's own load its memory") {
  const auto busy_at = [](int first, int second) {
    std::vector<Value> rows;
    for (const int busy : {first, second}) {
      std::vector<int> counts(32, 1);
      counts[busy] = 7;
      rows.push_back(Value::list_of(counts));
    }
    return expert_job(
        fmt::format("gpus: 8, ep: 8, micro_batch: 4, routing: {{counts: {}}}", to_json(Value::list(rows))));
  };
  const Prediction even = predicted(expert_job("gpus: 8, ep: 8, micro_batch: 4"));
  const Prediction together = predicted(busy_at(0, 0));
  const Prediction apart = predicted(busy_at(0, 31));
  CHECK(to_seconds(apart.step_time) > 1.1 * to_seconds(even.step_time));
  CHECK(to_seconds(apart.step_time) == Approx(to_seconds(together.step_time)).epsilon(0.05));
  REQUIRE(together.ranks.size() == 2);
  CHECK(together.ranks[0].usage.tensor_bytes.peak > even.ranks[0].usage.tensor_bytes.peak);
  CHECK(together.ranks[1].usage.tensor_bytes.peak < even.ranks[0].usage.tensor_bytes.peak);
  CHECK(lower(busy_at(0, 31)).expert_load[7] == Approx((10.0 + 4) / 2 / (38.0 / 8)));
}

TEST_CASE("two ranks and a pacer stand for a whole expert group") {
  const Scenario job = expert_job("ep: 16, routing: learned, dispatcher: deepep, pp: 2, gpus: 32, grad_accum: 4", 12);
  const ProgramSet few = lower(job, RankDetail::representative);
  CHECK(few.programs.size() == 6);
  CHECK_THAT(check_programs(few), Catch::Equals(std::vector<std::string>()));
  const Prediction all = predicted(job, RankDetail::distinct);
  const Prediction paced = simulate(few, *job.machine, {});
  CHECK(all.ranks.size() == 32);
  CHECK(to_seconds(paced.step_time) == Approx(to_seconds(all.step_time)).epsilon(0.03));
  const auto peak = [](const Prediction& prediction) {
    Bytes most = 0;
    for (const RankPrediction& rank : prediction.ranks) most = std::max(most, rank.usage.tensor_bytes.peak);
    return static_cast<double>(most);
  };
  CHECK(peak(paced) == Approx(peak(all)).epsilon(0.02));
}

}  // namespace rankcast
