#include "api/planning/simulate.hpp"

#include <algorithm>
#include <utility>

#include "api/planning/throughput.hpp"
#include "api/planning/usage.hpp"
#include "base/version.hpp"
#include "lowering/lower.hpp"
#include "machine/machine.hpp"
#include "search/hazards.hpp"
#include "simulator/fullness.hpp"

namespace rankcast {
namespace {

void raise_to(PhaseMemory& peak, const PhaseMemory& other) {
  for (const auto level : {&PhaseMemory::tensor, &PhaseMemory::allocated, &PhaseMemory::reserved, &PhaseMemory::device,
                           &PhaseMemory::host, &PhaseMemory::pinned, &PhaseMemory::nvme}) {
    peak.*level = std::max(peak.*level, other.*level);
  }
}

Value phases_value(const std::array<PhaseMemory, kPhaseCount>& phases) {
  Value result = Value::object();
  for (std::size_t index = 0; index < kPhaseCount; ++index) {
    const PhaseMemory& memory = phases[index];
    result[name_of(static_cast<Phase>(index))] = Value::object({{"tensor_bytes", memory.tensor},
                                                                {"allocated_bytes", memory.allocated},
                                                                {"reserved_bytes", memory.reserved},
                                                                {"device_bytes", memory.device},
                                                                {"host_bytes", memory.host},
                                                                {"pinned_bytes", memory.pinned},
                                                                {"nvme_bytes", memory.nvme}});
  }
  return result;
}

Value snapshot_value(const PeakSnapshot& peak) {
  Value categories = Value::object();
  for (std::size_t index = 0; index < kCategoryCount; ++index) {
    categories[name_of(static_cast<Category>(index))] = peak.by_category[index];
  }
  Value largest = Value::list();
  for (const LiveTensor& tensor : peak.largest) {
    largest.push_back(
        Value::object({{"name", tensor.name}, {"category", name_of(tensor.category)}, {"bytes", tensor.bytes}}));
  }
  return Value::object({{"section", name_of(peak.section)},
                        {"operation", peak.operation},
                        {"bytes_by_category", categories},
                        {"largest", largest}});
}

Value time_value(const RankPrediction& rank) {
  return Value::object({{"compute_s", to_seconds(rank.time.compute)},
                        {"exposed_communication_s", to_seconds(rank.time.exposed_communication)},
                        {"exposed_offload_s", to_seconds(rank.time.exposed_offload)},
                        {"idle_s", to_seconds(rank.time.idle)},
                        {"forward_s", to_seconds(rank.section_time[0])},
                        {"backward_s", to_seconds(rank.section_time[1])},
                        {"optimizer_s", to_seconds(rank.section_time[2])}});
}

Value predicted_rank_value(const RankPrediction& rank) {
  Value entry = Value::object({{"ids", Value::list_of(rank.ids)}, {"simulated_rank", rank.simulated_rank}});
  add_usage(entry, rank.usage);
  entry["phases"] = phases_value(rank.phases);
  entry["peak"] = snapshot_value(rank.peak);
  entry["allocator_retries"] = rank.allocator_retries;
  entry["time"] = time_value(rank);
  Value& operations = entry["operations"] = Value::list();
  for (const KindTime& kind : rank.by_kind) {
    operations.push_back(
        Value::object({{"kind", kind.kind}, {"calls", kind.calls}, {"time_s", to_seconds(kind.time)}}));
  }
  return entry;
}

template <class Figure>
Value range_value(Figure figure, double error) {
  const auto middle = static_cast<double>(figure);
  return Value::list({static_cast<Figure>(middle / (1 + error)), static_cast<Figure>(middle * (1 + error))});
}

Value failure_value(const std::optional<OutOfMemory>& failure) {
  if (!failure) return {};
  return Value::object({{"phase", name_of(failure->phase)},
                        {"section", name_of(failure->section)},
                        {"tier", name_of(failure->tier)},
                        {"rank", failure->rank},
                        {"tensor", failure->tensor},
                        {"requested_bytes", failure->requested},
                        {"in_use_bytes", failure->in_use},
                        {"capacity_bytes", failure->capacity}});
}

}  // namespace

PhaseMemory Simulation::peak(Phase phase) const {
  const auto index = static_cast<std::size_t>(phase);
  PhaseMemory result;
  for (const RankPrediction& rank : prediction.ranks) raise_to(result, rank.phases[index]);
  result.host = prediction.node.host[index];
  result.pinned = prediction.node.pinned[index];
  result.nvme = prediction.node.nvme[index];
  return result;
}

PhaseMemory Simulation::overall_peak() const {
  PhaseMemory result;
  for (std::size_t index = 0; index < kPhaseCount; ++index) raise_to(result, peak(static_cast<Phase>(index)));
  return result;
}

double Simulation::tokens_per_s_per_gpu() const {
  return tokens_per_step(scenario()) / step_seconds() / static_cast<double>(scenario().gpus);
}

double Simulation::mfu() const {
  return tokens_per_s_per_gpu() * model_flops_per_token(scenario()) / peak_flops_per_rank(scenario());
}

double Simulation::nvme_bytes_written_per_day() const {
  constexpr double kSecondsInDay = 86'400;
  return static_cast<double>(prediction.node.nvme_written_in_step) * kSecondsInDay / step_seconds();
}

Simulation simulate(const ScenarioRequest& request, const SimulationOptions& options) {
  return simulate(resolve_scenario(request), options);
}

Simulation simulate(ResolvedScenario resolved, const SimulationOptions& options) {
  Prediction prediction = simulate(lower(resolved.scenario), *resolved.scenario.machine, options);
  return simulation_of(std::move(resolved), std::move(prediction));
}

Simulation simulation_of(ResolvedScenario resolved, Prediction prediction) {
  resolved.warnings.insert(resolved.warnings.end(), prediction.warnings.begin(), prediction.warnings.end());
  for (const std::string_view hazard : search::hazards_of(resolved.scenario)) resolved.warnings.emplace_back(hazard);
  const Uncertainty uncertainty = uncertainty_of(resolved.scenario, prediction);
  return {std::move(resolved), std::move(prediction), uncertainty};
}

Value to_value(const Simulation& simulation) {
  const Scenario& scenario = simulation.scenario();
  const Machine& machine = *scenario.machine;
  const Uncertainty& uncertainty = simulation.uncertainty;
  const PhaseMemory steady = simulation.peak();
  const PhaseMemory overall = simulation.overall_peak();
  std::array<PhaseMemory, kPhaseCount> phases;
  for (std::size_t index = 0; index < kPhaseCount; ++index) phases[index] = simulation.peak(static_cast<Phase>(index));

  Value document =
      Value::object({{"format", kDocumentFormat},
                     {"model_name", scenario.model->name},
                     {"machine_name", machine.name},
                     {"fits", uncertainty.verdict == Verdict::unknown ? Value() : Value(simulation.fits())},
                     {"verdict", name_of(uncertainty.verdict)},
                     {"undecided_by", to_value(undecided_by(scenario, simulation.prediction))},
                     {"tightest", name_of(fullness_of(machine, simulation.prediction).tightest())},
                     {"nodes", scenario.nodes()},
                     {"failure", failure_value(simulation.prediction.failure)},
                     {"step_time_s", simulation.step_seconds()},
                     {"step_time_range_s", range_value(simulation.step_seconds(), uncertainty.time_error)},
                     {"tokens_per_s_per_gpu", simulation.tokens_per_s_per_gpu()},
                     {"mfu", simulation.mfu()},
                     {"peak_allocated_bytes", steady.allocated},
                     {"peak_allocated_range_bytes", range_value(steady.allocated, uncertainty.memory_error)},
                     {"needed_device_bytes", needed_device_bytes(simulation.prediction)},
                     {"peak_reserved_bytes", steady.reserved},
                     {"peak_device_bytes", steady.device},
                     {"peak_host_bytes", overall.host},
                     {"peak_pinned_bytes", overall.pinned},
                     {"peak_nvme_bytes", overall.nvme},
                     {"nvme_written_bytes_per_day", simulation.nvme_bytes_written_per_day()},
                     {"capacity_device_bytes", machine.device.memory_bytes()},
                     {"capacity_host_bytes", machine.host.memory_bytes()},
                     {"capacity_nvme_bytes", machine.nvme.capacity_bytes()},
                     {"worst_rank", simulation.worst_rank().simulated_rank},
                     {"peak", snapshot_value(simulation.worst_rank().peak)},
                     {"time", time_value(simulation.worst_rank())},
                     {"phases", phases_value(phases)},
                     {"scenario", to_value(scenario)},
                     {"assumptions", Value::list_of(simulation.resolved.assumptions)},
                     {"warnings", Value::list_of(simulation.resolved.warnings)}});
  Value& ranks = document["ranks"] = Value::list();
  for (const RankPrediction& rank : simulation.prediction.ranks) ranks.push_back(predicted_rank_value(rank));
  return document;
}

}  // namespace rankcast
