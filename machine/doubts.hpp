// What users should know before they trust a machine's figures.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "machine/machine.hpp"

namespace rankcast {

/// Whether its samples were so noisy that other work was probably running.
bool is_disturbed(const FitQuality& fit);

/// One warning each for what calibration recorded, for noisy measurements, and for stated figures that have no effect.
std::vector<std::string> doubts_about(const Machine& machine);

/// The relative error that noise and doubts add to times that rest on this figure, for nine runs in ten. It is 0 for
/// the built-in profiles.
double doubted_error(const Machine& machine, std::string_view key);

}  // namespace rankcast
