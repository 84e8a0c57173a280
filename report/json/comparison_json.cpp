#include "report/json/comparison_json.hpp"

#include "base/version.hpp"
#include "report/json/simulation_json.hpp"
#include "search/changes.hpp"
#include "simulator/fullness.hpp"

namespace rankcast {

Value to_value(const Comparison& comparison) {
  Value scenarios = Value::list(), differences = Value::list(), refused = Value::list();
  for (const ComparedScenario& each : comparison.scenarios) {
    scenarios.push_back(search::merged(
        to_value(each.simulation), Value::object({{"label", each.label}, {"causes", Value::list_of(each.causes)}})));
  }
  for (const DifferingKey& each : comparison.differences) {
    differences.push_back(Value::object({{"key", each.key}, {"values", Value::list(each.values)}}));
  }
  for (const RefusedVariant& each : comparison.refused) {
    refused.push_back(Value::object({{"label", each.label}, {"reason", each.reason}}));
  }
  return Value::object(
      {{"format", kDocumentFormat}, {"scenarios", scenarios}, {"differences", differences}, {"refused", refused}});
}

Value comparison_rows(const Comparison& comparison) {
  Value rows = Value::list();
  for (std::size_t index = 0; index < comparison.scenarios.size(); ++index) {
    Value row = Value::object({{"label", comparison.scenarios[index].label}});
    for (const DifferingKey& difference : comparison.differences) row[difference.key] = difference.values[index];
    rows.push_back(search::merged(simulation_row(comparison.scenarios[index].simulation), row));
  }
  return rows;
}

Value simulation_row(const Simulation& simulation) {
  const Scenario& scenario = simulation.scenario();
  const Value settings = search::settings_of(scenario);
  Value row = Value::object(
      {{"format", kDocumentFormat}, {"model", scenario.model->name}, {"machine", scenario.machine->name}});
  for (const char* key :
       {"gpus", "framework", "seq_len", "global_batch", "micro_batch", "grad_accum", "zero_stage", "offload_optimizer",
        "offload_param", "shard_group", "tp", "pp", "vpp", "cp", "ep", "recompute"}) {
    row[key] = settings.at(key);
  }
  const Value document = to_value(simulation);
  for (const char* key : {"fits", "verdict", "step_time_s", "tokens_per_s_per_gpu", "mfu", "peak_allocated_bytes",
                          "peak_reserved_bytes", "peak_device_bytes", "peak_host_bytes"}) {
    row[key] = document.at(key);
  }
  row["step_time_low_s"] = document.at("step_time_range_s").items().front();
  row["step_time_high_s"] = document.at("step_time_range_s").items().back();
  row["needed_device_bytes"] = needed_device_bytes(simulation.prediction);
  return row;
}

}  // namespace rankcast
