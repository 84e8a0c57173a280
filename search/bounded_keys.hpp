// The keys that the bounds account for. A job with any other key away from its default, or with another value of a
// listed choice, has no bounds, and so nothing that is added to the key table can prune a plan unnoticed.
//
// To add a key, draw it in tests/search/problems.hpp, see that no bound exceeds its simulation, and then list it.
#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "model/scenario_keys.hpp"

namespace rankcast::search {

/// Those of `table` that keep `job` from having bounds.
std::vector<std::string_view> unbounded_keys(const Scenario& job, std::span<const ScenarioKey> table = scenario_keys());

}  // namespace rankcast::search
