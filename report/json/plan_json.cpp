#include "report/json/plan_json.hpp"

#include <vector>

#include "base/value_or_null.hpp"
#include "base/version.hpp"
#include "report/json/advice_json.hpp"
#include "report/json/comparison_json.hpp"
#include "report/json/simulation_json.hpp"
#include "search/changes.hpp"

namespace rankcast {
namespace {

Value job_changes_value(const std::vector<JobChange>& changes) {
  Value list = Value::list();
  for (const JobChange& change : changes) {
    list.push_back(
        Value::object({{"key", change.key}, {"from", change.from}, {"to", change.to}, {"where", change.where}}));
  }
  return list;
}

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
                        {"changed", job_changes_value(report.changed)},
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
