// `rankcast compare`: how do these scenarios differ?
#pragma once

#include <string>
#include <vector>

#include "api/planning/simulate.hpp"

namespace rankcast {

struct CompareRequest {
  std::vector<ScenarioRequest> scenarios;
  std::vector<std::string> vary;  // "zero_stage=1,2,3"; each scenario is taken with every combination
};

struct ComparedScenario {
  std::string label;
  Simulation simulation;
  std::vector<std::string> causes;  // of its differences from the first, in memory and in time
};

struct DifferingKey {
  std::string key;
  std::vector<Value> values;  // by scenario
};

struct RefusedVariant {
  std::string label, reason;
};

struct Comparison {
  std::vector<ComparedScenario> scenarios;
  std::vector<DifferingKey> differences;
  std::vector<RefusedVariant> refused;  // combinations that the framework does not accept
};

/// Throws InputError if there are not two things to compare, or if all are refused.
Comparison compare(const CompareRequest& request);

}  // namespace rankcast
