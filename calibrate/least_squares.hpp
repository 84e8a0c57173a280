// Levenberg-Marquardt with a robust loss and a prior.
//
// It minimises  sum of 2 s^2 (sqrt(1 + (r_i / s)^2) - 1)  +  sum of (stiffness_j (x_j - prior_j))^2.
// Residuals beyond s count about linearly, so outliers pull little. The prior holds what the data cannot tell.
#pragma once

#include <functional>
#include <span>
#include <vector>

namespace rankcast {

struct Unknown {
  double prior = 0;
  double stiffness = 0;
  double lowest = 0, highest = 0;
};

/// Fills the residuals at a point.
using Residuals = std::function<void(std::span<const double> point, std::span<double> residuals)>;

struct Solution {
  std::vector<double> point;
  double loss = 0;
};

/// The two sums above.
double robust_loss(std::span<const double> residuals);
double prior_loss(std::span<const Unknown> unknowns, std::span<const double> point);

Solution solve_least_squares(std::span<const Unknown> unknowns, std::vector<double> start, std::size_t residual_count,
                             const Residuals& residuals);

}  // namespace rankcast
