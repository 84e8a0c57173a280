#include "search/trial.hpp"

#include "base/error.hpp"
#include "lowering/lower.hpp"
#include "model/specs/sharding.hpp"
#include "search/changes.hpp"
#include "simulator/simulate.hpp"

namespace rankcast::search {
namespace {

constexpr double kNearMiss = 0.03;  // of a store

bool slices_differ(const Scenario& job) { return sharding_policy(job).uneven_partitions && job.dp() * job.cp > 1; }

Trial simulated_trial(const ScenarioInputs& inputs, const Value& changes, bool may_sketch) {
  Trial trial{.changes = changes, .resolved = resolve_changed(inputs, changes)};
  const Scenario& job = trial.scenario();
  trial.is_sketch = may_sketch && slices_differ(job);
  trial.prediction = simulate(trial.is_sketch ? lower(job, RankDetail::heaviest) : lower(job), *job.machine);
  trial.fullness = fullness_of(*job.machine, trial.prediction);
  return trial;
}

std::optional<Trial> trial_unless_refused(const ScenarioInputs& inputs, const Value& changes, bool may_sketch) {
  try {
    return simulated_trial(inputs, changes, may_sketch);
  } catch (const InputError&) {
    return std::nullopt;
  }
}

}  // namespace

bool Trial::nearly_keeps(double headroom) const { return fullness.worst() <= 1 - headroom + kNearMiss; }

double Trial::pace() const {
  return to_seconds(prediction.step_time) / static_cast<double>(scenario().global_batch() * scenario().seq_len);
}

Trial run_trial(const ScenarioInputs& inputs, const Value& changes) { return simulated_trial(inputs, changes, false); }

std::optional<Trial> try_trial(const ScenarioInputs& inputs, const Value& changes) {
  return trial_unless_refused(inputs, changes, false);
}

std::optional<Trial> try_sketch(const ScenarioInputs& inputs, const Value& changes) {
  return trial_unless_refused(inputs, changes, true);
}

}  // namespace rankcast::search
