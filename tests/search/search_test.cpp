#include "search/search.hpp"

#include <cmath>

#include "lowering/lower.hpp"
#include "machine/machine.hpp"
#include "problems.hpp"
#include "search/bounds.hpp"
#include "search/changes.hpp"
#include "search/checkpoints.hpp"
#include "search/hazards.hpp"
#include "simulator/simulate.hpp"
#include "support/catch.hpp"
#include "support/random_scenario.hpp"

namespace rankcast::search {
namespace {

void check_bounds(const Scenario& scenario) {
  const PassFigures figures = trace_pass_figures(scenario);
  const Bounds bounds = bounds_of(scenario, figures);
  const Prediction prediction = simulate(lower(scenario), *scenario.machine);
  CHECK(bounds.step_time > 0);
  CHECK(bounds.step_time <= prediction.step_time);
  CHECK(scheduled_step_bound(scenario, figures) <= prediction.step_time);
  CHECK(bounds.device <= needed_device_bytes(prediction));
  CHECK(bounds.host <= std::ranges::max(prediction.node.host));
}

std::string outcome_of(const std::vector<Trial>& plans) {
  std::string text;
  for (const Trial& plan : plans) text += to_json(plan.changes) + std::to_string(plan.prediction.step_time) + '\n';
  return text;
}

Space space_of(const char* keys, const std::vector<std::string>& released = {}) {
  return {ScenarioInputs({.keys = parse_json(keys)}), Value::object(), released};
}

}  // namespace

TEST_CASE("no bound exceeds the simulated figure") {
  testing::ScenarioDice dice(8);
  for (int round = 0; round < rounds(200); ++round) {
    const testing::RandomScenario drawn = dice.roll();
    if (drawn.scenario.runtime == Runtime::native && drawn.keys.find("quantized") != std::string::npos) continue;
    const Value wide = widened(drawn.keys);
    INFO(drawn.keys);
    check_bounds(drawn.scenario);
    INFO(to_json(wide));
    check_bounds(resolve_scenario({.keys = wide}).scenario);
  }
}

TEST_CASE("bounds hold on the grids of real jobs, whose candidates are what their changes resolve to") {
  const char* keys =
      GENERATE(R"({"model": "llama-3.1-8b", "gpus": 16, "seq_len": 4096, "global_batch": 32})",
               R"({"model": "llama-3.1-8b", "gpus": 32, "seq_len": 4096, "global_batch": 32, "framework": "fsdp2"})",
               R"({"model": "llama-3.1-8b", "gpus": 48, "seq_len": 4096, "global_batch": 48, "framework": "megatron"})",
               R"({"model": "qwen3-30b-a3b", "gpus": 32, "global_batch": 32, "framework": "megatron"})");
  const Space space = space_of(keys);
  const std::vector<Candidate>& candidates = space.candidates();
  REQUIRE(candidates.size() > 50);
  for (std::size_t index = 0; index < candidates.size(); index += candidates.size() / rounds(10) + 1) {
    const Value changes = space.changes_of(candidates[index]);
    INFO(keys << to_json(changes));
    const Scenario scenario = resolve_changed(space.inputs(), changes).scenario;
    CHECK(settings_of(scenario) == settings_of(space.scenario_of(candidates[index])));
    check_bounds(scenario);
  }
}

TEST_CASE("the search finds what simulating everything finds, on any number of threads") {
  Count pruned = 0, solved = 0;
  for (int seed = 0; seed < rounds(10); ++seed) {
    INFO("seed " << seed);
    const Space space(random_problem(seed), Value::object());
    SearchCounts alone, together, whole;
    const std::vector<Trial> plans = best_plans(space, {.top = 3, .threads = 1}, alone);
    CHECK(outcome_of(plans) == outcome_of(best_plans(space, {.top = 3, .threads = 5}, together)));
    CHECK(outcome_of(plans) == outcome_of(best_plans(space, {.top = 3, .exhaustive = true}, whole)));
    CHECK(alone.simulated == together.simulated);
    CHECK(any_plan_fits(space, {}, together) == !plans.empty());
    pruned += whole.simulated - alone.simulated;
    solved += plans.empty() ? 0 : 1;
  }
  CHECK(pruned > 0);
  CHECK(solved >= rounds(5));
}

TEST_CASE("given keys and the global batch stay as they are, unless released") {
  constexpr const char* kKeys = R"({"model": "tiny-llama", "gpus": 4, "global_batch": 16, "recompute": "full",
      "deepspeed": {"zero_optimization": {"stage": 2, "reduce_bucket_size": 1e6, "sub_group_size": "auto"}}})";
  const Space space = space_of(kKeys);
  REQUIRE(space.candidates().size() > 1);
  for (const Candidate& candidate : space.candidates()) {
    const Scenario scenario = space.scenario_of(candidate);
    CHECK(scenario.global_batch() == 16);
    CHECK(scenario.zero_stage == 2);
    CHECK(scenario.recompute == Recompute::full);
  }
  CHECK_FALSE(space.is_free("zero_optimization.reduce_bucket_size"));
  CHECK(space.is_free("zero_optimization.sub_group_size"));
  const Space released = space_of(kKeys, {"zero_stage"});
  CHECK(
      std::ranges::any_of(released.layouts(), [](const JobLayout& layout) { return layout.scenario.zero_stage == 3; }));
}

TEST_CASE("a search that is stopped returns the best so far") {
  const Space space = space_of(R"({"model": "tiny-llama", "gpus": 4, "global_batch": 16, "zero_stage": 3})");
  SearchCounts counts;
  const auto until_three = [&](double, std::string_view) { return counts.simulated < 3; };
  CHECK_FALSE(best_plans(space, {.exhaustive = true, .threads = 1, .watcher = until_three}, counts).empty());
  CHECK(counts.interrupted);
  CHECK(counts.simulated == 3);
}

TEST_CASE("a combination that breaks training is searched only where the user's keys leave no other") {
  const auto hazardous = [](const Space& space) {
    return std::ranges::count_if(space.candidates(),
                                 [&](const Candidate& one) { return !hazards_of(space.scenario_of(one)).empty(); });
  };
  const char* keys = GENERATE(
      R"({"model": "llama-3.1-8b", "gpus": 16})",
      R"({"model": "llama-3.1-8b", "gpus": 16, "offload_optimizer": "cpu"})",
      R"({"model": "llama-3.1-8b", "gpus": 16, "deepspeed": {"zero_optimization": {"stage": 3, "zero_hpz_partition_size": 8}}})",
      R"({"model": "llama-3.1-8b", "optimizer": "adamw_8bit"})",
      R"({"model": "llama-3.1-8b", "framework": "fsdp1", "global_batch": 32})",
      R"({"model": "llama-3.1-8b", "framework": "fsdp2", "attention": "flash", "seq_len": 8192})",
      R"({"model": "qwen3-30b-a3b", "lora_rank": 8})");
  INFO(keys);
  const Space space = space_of(keys);
  CHECK_FALSE(space.candidates().empty());
  CHECK_FALSE(space.avoided().empty());
  CHECK(hazardous(space) == 0);

  const Space asked = space_of(R"({"model": "llama-3.1-8b", "gpus": 16, "offload_optimizer": "cpu",
      "deepspeed": {"zero_optimization": {"stage": 3, "zero_hpz_partition_size": 8}}})");
  CHECK(hazardous(asked) > 0);
}

TEST_CASE("a checkpoint holds weights, masters and moments in the types that they have") {
  const auto bytes_each = [](const char* settings) {
    const Value keys = merged(Value::object({{"model", "tiny-llama"}, {"zero_stage", 2}}), parse_json(settings));
    const Scenario job = resolve_scenario({.keys = keys}).scenario;
    return checkpoint_bytes(job) / parameter_count(*job.model);
  };
  CHECK(bytes_each("{}") == 2 + 4 + 8);
  CHECK(bytes_each(R"({"precision": "fp32"})") == 4 + 8);
  CHECK(bytes_each(R"({"precision": "bf16_pure"})") == 2 + 4);
  CHECK(bytes_each(R"({"offload_optimizer": "cpu",
      "deepspeed": {"bf16": {"enabled": true, "bf16_master_weights_and_grads": true}}})") == 2 + 2 + 8);
  CHECK(bytes_each(R"({"deepspeed": {"bf16": {"enabled": true, "bf16_master_weights_and_grads": true,
      "bf16_optimizer_states": true}}})") == 2 + 2 + 4);
}

TEST_CASE("the checkpoint interval approaches Young's where failures are rare") {
  const CheckpointPolicy policy = best_checkpoint_policy(1, 10, 1e6);
  const double young = std::sqrt(2 * 10 * 1e6);
  CHECK(std::abs(policy.interval_s / young - 1) < 0.01);
  CHECK(std::abs(policy.goodput - (1 - 2 * 10 / young)) < 1e-4);
  CHECK(best_checkpoint_policy(1e4, 10, 1e3).interval_s == 1e4);
}

}  // namespace rankcast::search
