// How far a prediction may be off. docs/accuracy.md gives the residuals that the ranges rest on.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "model/scenario.hpp"
#include "simulator/prediction.hpp"

namespace rankcast {

enum class Verdict : std::uint8_t {
  fits,
  marginal,  // an error within the range would turn the answer, whichever it is
  does_not_fit,
  unknown,  // a setting that is not modelled could turn it; the figures are those of the nearest job
};

/// Nine real runs in ten lie between figure / (1 + error) and figure * (1 + error).
struct Uncertainty {
  double time_error = 0;
  double memory_error = 0;
  Verdict verdict = Verdict::fits;
};

Uncertainty uncertainty_of(const Scenario& scenario, const Prediction& prediction);

/// The settings that keep this job from having a verdict.
std::vector<Unmodelled> undecided_by(const Scenario& scenario, const Prediction& prediction);
/// The same where all that is known is whether the nearest job fits.
std::vector<Unmodelled> undecided_by(const Scenario& scenario, bool nearest_fits);

std::string_view name_of(Verdict verdict);

}  // namespace rankcast
