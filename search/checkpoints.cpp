#include "search/checkpoints.hpp"

#include <algorithm>
#include <cmath>

#include "model/specs/optimizer.hpp"
#include "model/specs/precision.hpp"

namespace rankcast::search {

Bytes checkpoint_bytes(const Scenario& scenario) {
  Count trained = 0;
  for (const Parameter& parameter : scenario.model->parameters)
    trained += parameter.trainable ? parameter.elements() : 0;
  const PrecisionPolicy types = precision_policy(scenario);
  // DeepSpeed saves its partitions beside the model, even where they are no wider.
  const bool has_masters = types.master != types.compute || scenario.deepspeed.half_master_weights;
  const Bytes master = has_masters ? size_of(types.master) : 0;
  return trained * (size_of(types.compute) + master) +
         moment_bytes(spec_of(scenario.optimizer), trained, types.moments);
}

CheckpointPolicy best_checkpoint_policy(double step_s, double checkpoint_s, double mtbf_s) {
  // The optimum x = T/M solves 1 - x = e^-(x + C/M), and lies below 1.
  const double cost = checkpoint_s / mtbf_s;
  double low = 0, high = 1;
  for (int round = 0; round < 60; ++round) {
    const double middle = (low + high) / 2;
    (middle + std::expm1(-middle - cost) < 0 ? low : high) = middle;
  }
  const auto policy_of = [&](double steps) {
    const double interval = std::max(1.0, steps) * step_s;
    return CheckpointPolicy{interval, interval / (mtbf_s * std::exp(cost) * std::expm1(interval / mtbf_s + cost))};
  };
  const double steps = std::floor(low * mtbf_s / step_s);
  return std::ranges::max(policy_of(steps), policy_of(steps + 1), {}, &CheckpointPolicy::goodput);
}

}  // namespace rankcast::search
