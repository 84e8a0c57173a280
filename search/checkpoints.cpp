#include "search/checkpoints.hpp"

#include <algorithm>
#include <cmath>

namespace rankcast::search {

Bytes checkpoint_bytes(const Scenario& scenario) {
  const Bytes weight = size_of(scenario.compute_dtype());
  const bool pure = scenario.precision == Precision::bf16_pure;
  const Bytes moment = pure || scenario.deepspeed.half_optimizer_states ? weight : 4;
  Bytes each = weight;
  if (!pure && scenario.precision != Precision::fp32) each += scenario.deepspeed.half_master_weights ? weight : 4;
  if (scenario.optimizer == OptimizerKind::adamw_8bit) {
    each += 2;
  } else if (scenario.optimizer != OptimizerKind::sgd) {
    each += scenario.optimizer == OptimizerKind::lion ? moment : 2 * moment;
  }
  Count trained = 0;
  for (const Parameter& parameter : scenario.model->parameters)
    trained += parameter.trainable ? parameter.elements() : 0;
  return each * trained;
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
