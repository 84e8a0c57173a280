#include "search/verdict.hpp"

#include <algorithm>
#include <array>
#include <cmath>

#include "machine/doubts.hpp"
#include "machine/machine.hpp"
#include "simulator/fullness.hpp"
#include "simulator/runtime_profile.hpp"

namespace rankcast {
namespace {

// Assumed bounds, not fits: what a setting that is not modelled adds to the ranges.
constexpr double kUnmodelledTimeError = 0.2;
constexpr double kSmallMemoryError = 0.05;

/// What a figure that nobody measured adds. Datasheet rooflines miss the published matmuls by about as much.
double weakness_of(const Machine& machine, std::string_view key) {
  const Basis basis = origin_of(machine, key).basis;
  const double unmeasured = basis == Basis::measured ? 0 : basis == Basis::derived ? 0.15 : 0.35;
  return std::hypot(unmeasured, doubted_error(machine, key));
}

std::string_view busiest_fabric(const Scenario& scenario) {
  if (scenario.gpus > scenario.gpus_per_node) return "network.efficiency";
  return scenario.machine->intra_node == IntraNode::pcie ? "pcie_peers.efficiency" : "gpu_link.efficiency";
}

/// The parts' errors are taken to be independent, each in proportion to its share of the step.
double time_error_of(const Scenario& scenario, const Prediction& prediction, const RuntimeProfile& runtime) {
  const Machine& machine = *scenario.machine;
  const TimeSplit& split = prediction.ranks[prediction.worst_rank].time;
  const auto share = [&](Nanoseconds part) {
    return static_cast<double>(part) / static_cast<double>(std::max<Nanoseconds>(prediction.step_time, 1));
  };
  const bool wide = scenario.compute_dtype() == DType::fp32;
  const double kernels = weakness_of(machine, wide ? "matmul.fp32.efficiency" : "matmul.16bit.efficiency");
  const double profile = std::hypot(share(split.compute) * kernels,
                                    share(split.exposed_communication) * weakness_of(machine, busiest_fabric(scenario)),
                                    share(split.exposed_offload) * weakness_of(machine, "host.adam_gparams_per_s"));
  return std::hypot(runtime.time_error, profile,
                    scenario.ep > 1 && scenario.nodes() > 1 ? runtime.expert_time_error : 0);
}

Verdict verdict_of(const Machine& machine, const Prediction& prediction, double memory_error) {
  const double fullness = fullness_of(machine, prediction).worst();
  if (prediction.failure) return fullness < 1 + memory_error ? Verdict::marginal : Verdict::does_not_fit;
  return fullness * (1 + memory_error) > 1 ? Verdict::marginal : Verdict::fits;
}

MemoryEffect effect_on(const Scenario& scenario, const Unmodelled& setting) {
  if (setting.effect == MemoryEffect::less_activations) return MemoryEffect::less;
  if (setting.effect != MemoryEffect::more_activations) return setting.effect;
  return scenario.recompute == Recompute::full ? MemoryEffect::small : MemoryEffect::more;
}

/// Whether so many more parameters would fit at their dearest: each gathered with its gradient, and with fp32 master
/// weights, gradients and moments on the GPU and in host memory alike.
bool has_room_for(Count parameters, const Scenario& scenario, const Prediction& prediction) {
  constexpr Bytes kStateBytes = 16;
  const Count shards = scenario.zero_stage == 0 ? 1 : scenario.shard_group > 0 ? scenario.shard_group : scenario.dp();
  const Bytes each = parameters * 2 * size_of(scenario.compute_dtype()) + parameters * kStateBytes / shards;
  const Bytes host = std::ranges::max(prediction.node.host) + each * std::min(scenario.gpus, scenario.gpus_per_node);
  const double memory_error = runtime_profile(scenario.runtime, scenario.machine->runtimes).memory_error;
  return fullness_of(*scenario.machine, needed_device_bytes(prediction) + each, host).worst() * (1 + memory_error) <= 1;
}

bool fails_without_activations(const Scenario& scenario, const Prediction& prediction) {
  const auto is_too_large = [&](const RankPrediction& rank) {
    const auto& bytes = rank.usage.tensor_bytes;
    return std::max(bytes.at_rest, bytes.step) > scenario.machine->device.memory_bytes();
  };
  return (prediction.failure && prediction.failure->phase < Phase::first_step) ||
         std::ranges::any_of(prediction.ranks, is_too_large);
}

}  // namespace

Uncertainty uncertainty_of(const Scenario& scenario, const Prediction& prediction) {
  const RuntimeProfile runtime = runtime_profile(scenario.runtime, scenario.machine->runtimes);
  Uncertainty uncertainty{time_error_of(scenario, prediction, runtime), runtime.memory_error};
  const auto is_small = [&](const Unmodelled& setting) { return effect_on(scenario, setting) == MemoryEffect::small; };
  if (!scenario.unmodelled.empty()) uncertainty.time_error = std::hypot(uncertainty.time_error, kUnmodelledTimeError);
  if (std::ranges::any_of(scenario.unmodelled, is_small)) uncertainty.memory_error += kSmallMemoryError;
  uncertainty.verdict = undecided_by(scenario, prediction).empty()
                            ? verdict_of(*scenario.machine, prediction, uncertainty.memory_error)
                            : Verdict::unknown;
  return uncertainty;
}

std::vector<Unmodelled> undecided_by(const Scenario& scenario, const Prediction& prediction) {
  std::vector<Unmodelled> settings = undecided_by(scenario, !prediction.failure);
  std::erase_if(settings, [&](const Unmodelled& setting) {
    if (setting.effect == MemoryEffect::less_activations) return fails_without_activations(scenario, prediction);
    return setting.most_parameters > 0 && has_room_for(setting.most_parameters, scenario, prediction);
  });
  return settings;
}

std::vector<Unmodelled> undecided_by(const Scenario& scenario, bool nearest_fits) {
  std::vector<Unmodelled> settings = scenario.unmodelled;
  std::erase_if(settings, [&](const Unmodelled& setting) {
    const MemoryEffect effect = effect_on(scenario, setting);
    return effect != MemoryEffect::unknown && effect != (nearest_fits ? MemoryEffect::more : MemoryEffect::less);
  });
  return settings;
}

std::string_view name_of(Verdict verdict) {
  constexpr std::array<std::string_view, 4> kNames{"fits", "marginal", "does_not_fit", "unknown"};
  return kNames[static_cast<std::size_t>(verdict)];
}

}  // namespace rankcast
