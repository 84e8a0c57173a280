// What a scenario's settings that are not modelled do to its ranges and its verdict.
#pragma once

#include <vector>

#include "model/scenario.hpp"
#include "simulator/uncertainty.hpp"

namespace rankcast {

JobTraits traits_of(const Scenario& scenario);
Uncertainty uncertainty_of(const Scenario& scenario, const Prediction& prediction);

/// The settings that keep this job from having a verdict.
std::vector<Unmodelled> undecided_by(const Scenario& scenario, const Prediction& prediction);
/// The same where all that is known is whether the nearest job fits.
std::vector<Unmodelled> undecided_by(const Scenario& scenario, bool nearest_fits);

}  // namespace rankcast
