// A plan as the files that launch it.
#pragma once

#include <string>
#include <vector>

#include "model/resolve.hpp"

namespace rankcast {

/// Writes scenario.json and launch.sh, and ds_config.json or accelerate.yaml where the launch reads one, as
/// write_new_folder() does. Returns their names. Throws InputError where the files would not launch the job.
std::vector<std::string> save_plan(const ResolvedScenario& job, const std::string& folder);

/// The same for a report's `scenario`. Reports lack the keys that rankcast does not read, so those of a DeepSpeed
/// config come from `source`, the request that the report answered.
std::vector<std::string> save_reported_plan(const Value& scenario, ScenarioRequest source, const std::string& folder);

}  // namespace rankcast
