// PlanRequest::options, read and checked.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "api/planning/plan.hpp"

namespace rankcast {

struct PlanOptions {
  ScenarioRequest scenario;                 // without the lists
  std::vector<Value> machines, frameworks;  // one null: the scenario's own
  std::vector<Count> gpus;                  // empty: the scenario's own, or else a ladder of counts
  std::vector<std::string> tune;
  std::string maximize;
  search::SearchOptions search;
  std::optional<double> tokens, mtbf_hours, checkpoint_gb_per_s;
  std::vector<double> prices;  // by machine, or none
};

/// Throws InputError.
PlanOptions read_plan_options(const PlanRequest& request);

/// The items of a list, of text with commas, or the one value itself. An inline document is one value.
std::vector<Value> listed_values(const Value& value);

}  // namespace rankcast
