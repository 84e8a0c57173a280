// Fits a machine's curves to samples. Built-in and calibrated profiles both come from here.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "calibrate/sample.hpp"
#include "machine/machine.hpp"

namespace rankcast {

struct FittedPoint {
  double size = 0, measured_s = 0, fitted_s = 0;
};

struct CurveFit {
  std::string curve;
  FitQuality quality;  // its errors are 0 where there were too few sizes to leave any out
  std::vector<std::string> keys;
  std::vector<FittedPoint> points;  // for plots; evenly thinned where there are many samples
};

/// Sets the figures that the samples bear on, starting from the machine's own, and records their origin. The others
/// stay as they are. Errors are those of sizes that were left out of a fit; the final fit sees them all.
std::vector<CurveFit> fit_machine(Machine& machine, std::span<const Sample> samples);

/// Sets one figure that needs no fit.
void state_figure(Machine& machine, const std::string& key, double value, Basis basis, const std::string& source);

}  // namespace rankcast
