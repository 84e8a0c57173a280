#include "calibrate/least_squares.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include <Eigen/Cholesky>
#include <Eigen/Core>

namespace rankcast {
namespace {

constexpr double kRobustScale = 0.05;
constexpr double kDifferenceStep = 0.01;  // wide enough to see across the kinks of minima and maxima
constexpr double kLongestStep = 1;
constexpr double kSettledGain = 1e-4;
constexpr int kMostIterations = 60;
constexpr int kMostDampings = 8;

double softness(double residual) { return std::sqrt(1 + residual * residual / (kRobustScale * kRobustScale)); }

class RobustProblem {
 public:
  RobustProblem(std::span<const Unknown> unknowns, std::size_t residual_count, const Residuals& residuals)
      : unknowns_(unknowns), count_(residual_count), residuals_(&residuals) {}

  [[nodiscard]] double loss(std::span<const double> point) const {
    return robust_loss(at(point)) + prior_loss(unknowns_, point);
  }

  /// The normal equations of the reweighted problem.
  void linearise(std::vector<double> point) {
    const auto size = static_cast<Eigen::Index>(point.size());
    const std::vector<double> here = at(point);
    std::vector<std::vector<double>> slopes;
    for (double& coordinate : point) {
      coordinate -= kDifferenceStep;
      slopes.push_back(at(point));
      coordinate += kDifferenceStep;
      for (std::size_t i = 0; i < count_; ++i) slopes.back()[i] = (here[i] - slopes.back()[i]) / kDifferenceStep;
    }
    curvature_.setZero(size, size);
    gradient_.setZero(size);
    for (std::size_t i = 0; i < count_; ++i) {
      const double weight = 1 / softness(here[i]);
      for (Eigen::Index j = 0; j < size; ++j) {
        gradient_(j) += weight * slopes[j][i] * here[i];
        for (Eigen::Index k = 0; k <= j; ++k) curvature_(j, k) += weight * slopes[j][i] * slopes[k][i];
      }
    }
    for (Eigen::Index j = 0; j < size; ++j) add_prior(j, point[j]);
  }

  [[nodiscard]] std::vector<double> step_from(std::vector<double> point, double damping) const {
    Eigen::MatrixXd damped = curvature_;
    for (Eigen::Index j = 0; j < damped.rows(); ++j) damped(j, j) *= 1 + damping;
    const Eigen::VectorXd step = damped.ldlt().solve(gradient_);
    for (Eigen::Index j = 0; j < step.size(); ++j) {
      const double moved = point[j] - std::clamp(step(j), -kLongestStep, kLongestStep);
      point[j] = std::clamp(moved, unknowns_[j].lowest, unknowns_[j].highest);
    }
    return point;
  }

 private:
  [[nodiscard]] std::vector<double> at(std::span<const double> point) const {
    std::vector<double> values(count_);
    (*residuals_)(point, values);
    return values;
  }

  void add_prior(Eigen::Index j, double coordinate) {
    const Unknown& unknown = unknowns_[j];
    curvature_(j, j) += unknown.stiffness * unknown.stiffness;
    gradient_(j) += unknown.stiffness * unknown.stiffness * (coordinate - unknown.prior);
    // An unknown that presses against its bound stays there, and the others are solved without it.
    const bool held = gradient_(j) < 0 ? coordinate >= unknown.highest : coordinate <= unknown.lowest;
    if (held) curvature_(j, j) *= 1e9;
  }

  std::span<const Unknown> unknowns_;
  std::size_t count_;
  const Residuals* residuals_;
  Eigen::MatrixXd curvature_;  // its lower triangle
  Eigen::VectorXd gradient_;
};

}  // namespace

double robust_loss(std::span<const double> residuals) {
  double sum = 0;
  for (const double residual : residuals) sum += 2 * kRobustScale * kRobustScale * (softness(residual) - 1);
  return sum;
}

double prior_loss(std::span<const Unknown> unknowns, std::span<const double> point) {
  double sum = 0;
  for (std::size_t j = 0; j < point.size(); ++j)
    sum += std::pow(unknowns[j].stiffness * (point[j] - unknowns[j].prior), 2);
  return sum;
}

Solution solve_least_squares(std::span<const Unknown> unknowns, std::vector<double> start, std::size_t residual_count,
                             const Residuals& residuals) {
  RobustProblem problem(unknowns, residual_count, residuals);
  Solution best{start, problem.loss(start)};
  double damping = 0.01;
  for (int iteration = 0; iteration < kMostIterations && !unknowns.empty(); ++iteration) {
    problem.linearise(best.point);
    const double before = best.loss;
    for (int attempt = 0; attempt < kMostDampings && best.loss >= before; ++attempt) {
      std::vector<double> point = problem.step_from(best.point, damping);
      const double loss = problem.loss(point);
      damping *= loss < before ? 0.2 : 6;
      if (loss < before) best = {std::move(point), loss};
    }
    if (before - best.loss <= kSettledGain * before) break;
  }
  return best;
}

}  // namespace rankcast
