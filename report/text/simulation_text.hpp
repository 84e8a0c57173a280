// A prediction on one screen.
#pragma once

#include <string>

#include "api/planning/simulate.hpp"
#include "report/text/style.hpp"

namespace rankcast {

/// "llama-3.1-8b on 8 GPUs of dgx-h100: DeepSpeed ZeRO-3, bf16, ..."
std::string describe_job(const Scenario& scenario);

/// The verdict, memory and time; the caller adds advice, then render_notes().
std::string render_simulation(const Simulation& simulation, const Style& style);

}  // namespace rankcast
