// A PlanReport in words, as JSON and as rows.
#include <algorithm>
#include <array>
#include <utility>

#include <fmt/core.h>

#include "api/planning/advice.hpp"
#include "api/planning/compare.hpp"
#include "api/planning/plan.hpp"
#include "base/value_or_null.hpp"
#include "base/version.hpp"
#include "model/scenario_names.hpp"
#include "model/specs/sharding.hpp"
#include "search/changes.hpp"

namespace rankcast {
namespace {

Value cost_value(const TrainingCost& cost) {
  return Value::object({{"gpu_hours_per_billion_tokens", cost.gpu_hours_per_billion_tokens},
                        {"money_per_billion_tokens", value_or_null(cost.money_per_billion_tokens)},
                        {"days", value_or_null(cost.days)},
                        {"gpu_hours", value_or_null(cost.gpu_hours)},
                        {"money", value_or_null(cost.money)},
                        {"checkpoint_interval_s", cost.checkpoints ? Value(cost.checkpoints->interval_s) : Value()},
                        {"goodput", cost.checkpoints ? Value(cost.checkpoints->goodput) : Value()}});
}

Value plan_traits(const RankedPlan& plan) {
  return Value::object({{"summary", summary_of(plan.simulation.scenario())},
                        {"headroom", 1 - plan.fullness.device},
                        {"limit", limit_of(plan.simulation)},
                        {"on_frontier", plan.on_frontier}});
}

Value ranked_plan_value(const RankedPlan& plan) {
  Value document = search::merged(to_value(plan.simulation), plan_traits(plan));
  document["chosen"] = plan.chosen;
  document["cost"] = cost_value(plan.cost);
  return document;
}

}  // namespace

std::string summary_of(const Scenario& scenario) {
  std::string text = short_sharding_name(scenario);
  const Count hpz = scenario.zero_stage == 3 ? scenario.deepspeed.hpz_partition_size : 1;
  for (const auto& [name, size] : {std::pair{"tp", scenario.tp},
                                   {"pp", scenario.pp},
                                   {"vpp", scenario.vpp},
                                   {"cp", scenario.cp},
                                   {"ep", scenario.ep},
                                   {"hpZ", hpz},
                                   {"shard group", scenario.shard_group}}) {
    if (size > 1) text += fmt::format(", {} {}", name, size);
  }
  const std::string_view optimizer = name_of(scenario.offload_optimizer);
  if (scenario.offload_param != Offload::none) {
    text += fmt::format(", offload {}+{}", optimizer, name_of(scenario.offload_param));
  } else if (scenario.offload_optimizer != Offload::none) {
    text += fmt::format(", offload {}", optimizer);
  }
  if (scenario.no_sync && scenario.grad_accum > 1) text += ", no_sync";
  if (scenario.recompute != Recompute::none)
    text += scenario.recompute == Recompute::full ? ", recompute" : ", selective";
  return text;
}

std::string limit_of(const Simulation& simulation) {
  constexpr Nanoseconds kNoticedFrom = 10;  // a loss of one part in so many
  const Scenario& scenario = simulation.scenario();
  const TimeSplit& time = simulation.worst_rank().time;
  // A repeated forward pass is about a quarter of the compute.
  const std::array losses{std::pair{time.exposed_communication, "traffic"}, std::pair{time.exposed_offload, "offload"},
                          std::pair{time.idle, scenario.pp > 1 ? "bubble" : "host"},
                          std::pair{scenario.recompute == Recompute::full ? time.compute / 4 : 0, "recompute"}};
  const auto [lost, name] = std::ranges::max(losses, {}, [](const auto& loss) { return loss.first; });
  return lost * kNoticedFrom > simulation.prediction.step_time ? name : "compute";
}

Value to_value(const PlanReport& report) {
  Value plans = Value::list();
  Value fewest;
  for (const RankedPlan& plan : report.plans) {
    plans.push_back(ranked_plan_value(plan));
    const Count gpus = plan.simulation.scenario().gpus;
    if (report.compares_clusters && (fewest.is_null() || gpus < fewest.as_integer())) fewest = gpus;
  }
  Value maximized;
  if (!report.maximized.empty() && !report.plans.empty()) {
    const Value settings = search::settings_of(report.plans.front().simulation.scenario());
    maximized = Value::object({{"key", report.maximized}, {"value", settings.at(report.maximized)}});
  }
  return Value::object({{"format", kDocumentFormat},
                        {"considered", report.counts.considered},
                        {"simulated", report.counts.simulated},
                        {"interrupted", report.counts.interrupted},
                        {"least_headroom", report.least_headroom},
                        {"fewest_gpus", fewest},
                        {"maximized", maximized},
                        {"undecided_by", to_value(report.undecided())},
                        {"plans", plans},
                        {"changed", to_value(report.changed)},
                        {"suggestions", to_value(report.suggestions)},
                        {"nearest_miss", report.nearest_miss ? ranked_plan_value(*report.nearest_miss) : Value()},
                        {"advice", report.nearest_miss ? to_value(report.advice) : Value()},
                        {"assumptions", Value::list_of(report.assumptions)}});
}

Value plan_rows(const PlanReport& report) {
  Value rows = Value::list();
  for (const RankedPlan& plan : report.plans) {
    const Value row = search::merged(simulation_row(plan.simulation), plan_traits(plan));
    rows.push_back(search::merged(row, cost_value(plan.cost)));
  }
  return rows;
}

}  // namespace rankcast
