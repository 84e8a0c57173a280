// A prediction on one screen.
#pragma once

#include <string>

#include "api/planning/difference.hpp"
#include "api/planning/simulate.hpp"
#include "report/text/style.hpp"

namespace rankcast {

/// "llama-3.1-8b on 8 GPUs of dgx-h100: DeepSpeed ZeRO-3, bf16, ..."
std::string describe_job(const Scenario& scenario);
std::string describe_job(const PricedJob& priced);

/// The verdict, memory and time; the caller adds advice, then render_notes().
std::string render_simulation(const PricedJob& priced, const Style& style);

std::string render_difference(const JobDifference& difference, const Style& style);

}  // namespace rankcast
