// The defaults, refusals and remarks of training loops, adapters and objectives.
#pragma once

#include "model/resolution/settings.hpp"
#include "model/scenario.hpp"

namespace rankcast {

/// Adds the adapters and the head that the settings ask for.
void tune_model(Architecture& model, Settings& settings);

/// Where load_dtype and autocast contradict precision, they win. It follows the default of precision.
void reconcile_precision(Settings& settings, const FrameworkSpec& framework);
/// These precede the general defaults, which yield to them.
void assume_tuning(Settings& settings, const Architecture& model, const FrameworkSpec& framework);

void check_tuning(const Scenario& job);
/// Names the releases that were assumed, and the keys that have no effect.
void report_tuning(const Scenario& job, Settings& settings);

}  // namespace rankcast
