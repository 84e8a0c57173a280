// A job as the flags of Megatron-LM's pretrain_gpt.py. What has no flag is a duty (launch_duties.hpp).
#pragma once

#include <string>

#include "api/planning/launch/script_lines.hpp"
#include "model/scenario.hpp"

namespace rankcast {

ScriptLines megatron_arguments(const Scenario& job);
void add_megatron_environment(const Scenario& job, ScriptLines& variables);

// The flags that depend on several keys. Each is empty where Megatron's default holds.
std::string megatron_stage_flags(const Scenario& job);
std::string megatron_recompute_flags(const Scenario& job);
std::string megatron_dispatcher_flags(const Scenario& job);
std::string megatron_graph_flags(const Scenario& job);
std::string megatron_fp8_flags(const Scenario& job);

}  // namespace rankcast
