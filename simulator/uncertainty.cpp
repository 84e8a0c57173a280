#include "simulator/uncertainty.hpp"

#include <algorithm>
#include <cmath>
#include <string_view>

#include "machine/doubts.hpp"
#include "machine/profile.hpp"
#include "simulator/fullness.hpp"
#include "simulator/runtime_profile.hpp"

namespace rankcast {
namespace {

/// What a figure that nobody measured adds. Datasheet rooflines miss the published matmuls by about as much.
double weakness_of(const Machine& machine, std::string_view key) {
  const Basis basis = origin_of(machine, key).basis;
  const double unmeasured = basis == Basis::measured ? 0 : basis == Basis::derived ? 0.15 : 0.35;
  return std::hypot(unmeasured, doubted_error(machine, key));
}

std::string_view busiest_fabric(const Machine& machine, Count gpus) {
  if (gpus > machine.gpus_per_node) return "network.efficiency";
  return machine.intra_node == IntraNode::pcie ? "pcie_peers.efficiency" : "gpu_link.efficiency";
}

/// The time in the mixers' kernels whose curves nobody has measured. It is taken to be right within a factor of two.
Nanoseconds guessed_time(const Machine& machine, const RankPrediction& rank) {
  Nanoseconds time = 0;
  for (const StreamingKind kernel : kMixerKernels) {
    const auto used = std::ranges::find(rank.by_kind, name_of(kernel), &KindTime::kind);
    if (used == rank.by_kind.end()) continue;
    if (origin_of(machine, "streaming." + used->kind + ".efficiency").basis == Basis::assumed) time += used->time;
  }
  return time;
}

/// The parts' errors are taken to be independent, each in proportion to its share of the step.
double time_error_of(const JobTraits& job, const Machine& machine, const Prediction& prediction,
                     const RuntimeProfile& runtime) {
  const TimeSplit& split = prediction.ranks[prediction.worst_rank].time;
  const auto share = [&](Nanoseconds part) {
    return static_cast<double>(part) / static_cast<double>(std::max<Nanoseconds>(prediction.step_time, 1));
  };
  const bool wide = job.compute_dtype == DType::fp32;
  const double kernels = weakness_of(machine, wide ? "matmul.fp32.efficiency" : "matmul.16bit.efficiency");
  const double profile =
      std::hypot(share(split.compute) * kernels,
                 share(split.exposed_communication) * weakness_of(machine, busiest_fabric(machine, job.gpus)),
                 share(split.exposed_offload) * weakness_of(machine, "host.adam_gparams_per_s"));
  const double guessed = share(guessed_time(machine, prediction.ranks[prediction.worst_rank]));
  return std::hypot(runtime.time_error, std::hypot(profile, guessed),
                    job.ep > 1 && job.gpus > machine.gpus_per_node ? runtime.expert_time_error : 0);
}

Verdict verdict_of(const Machine& machine, const Prediction& prediction, double memory_error) {
  const double fullness = fullness_of(machine, prediction).worst();
  if (prediction.failure) return fullness < 1 + memory_error ? Verdict::marginal : Verdict::does_not_fit;
  return fullness * (1 + memory_error) > 1 ? Verdict::marginal : Verdict::fits;
}

}  // namespace

Uncertainty uncertainty_of(const JobTraits& job, const Machine& machine, const Prediction& prediction) {
  const RuntimeProfile runtime = runtime_profile(job.runtime, machine.runtimes);
  const double memory_error = runtime.memory_error + job.memory_error;
  return {std::hypot(time_error_of(job, machine, prediction, runtime), job.time_error), memory_error,
          verdict_of(machine, prediction, memory_error)};
}

}  // namespace rankcast
