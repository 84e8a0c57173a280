#include "api/measuring/validate_compare.hpp"

#include <algorithm>
#include <cmath>
#include <memory>
#include <utility>

#include <fmt/core.h>

#include "api/planning/simulate.hpp"
#include "base/statistics.hpp"
#include "base/value_or_null.hpp"
#include "lowering/lower.hpp"
#include "machine/machine.hpp"

namespace rankcast {
namespace {

const Value& entry_of_rank(const Value& document, Count rank) {
  static const Value kAbsent;
  for (const Value& entry : document.at("ranks").items()) {
    const std::vector<Value>& ids = entry.at("ids").items();
    if (std::ranges::find(ids, Value(rank)) != ids.end()) return entry;
  }
  return kAbsent;
}

const Value& time_of_kind(const Value& rank, const Value& kind) {
  static const Value kNoTime = 0.0;
  for (const Value& entry : rank.at("operations").items()) {
    if (entry.at("kind") == kind) return entry.at("time_s");
  }
  return kNoTime;
}

std::vector<double> steps_of(const Value& run) {
  std::vector<double> seconds;
  const Value* listed = run.find("step_times_s");
  for (const Value& each : (listed != nullptr ? *listed : entry_of_rank(run, 0).at("step_times_s")).items()) {
    seconds.push_back(each.as_real());
  }
  if (seconds.empty() && run.at("step_time_s").is_number()) seconds.push_back(run.at("step_time_s").as_real());
  return seconds;
}

void compare_step_time(RunComparison& comparison, const Value& predicted, const std::vector<Value>& runs) {
  std::vector<double> medians;
  for (const Value& run : runs) {
    const std::vector<double> seconds = steps_of(run);
    if (seconds.empty()) return;
    medians.push_back(run.at("step_time_s").is_number() ? run.at("step_time_s").as_real() : sample_median(seconds));
    comparison.step_seconds.insert(comparison.step_seconds.end(), seconds.begin(), seconds.end());
  }
  const double measured = sample_median(medians);
  const auto [least, most] = std::ranges::minmax(medians);
  comparison.step_time = {"step", predicted.at("step_time_s").as_real(), measured};
  comparison.noise = runs.size() > 1 ? (most - least) / (2 * measured) : relative_spread(comparison.step_seconds);
}

/// The median over the runs whose rank 0 has `member` of the number that `pick` finds in that rank.
template <class Pick>
double median_of_rank_zero(const std::vector<Value>& runs, std::string_view member, Pick pick) {
  std::vector<double> samples;
  for (const Value& run : runs) {
    const Value& rank = entry_of_rank(run, 0);
    if (rank.find(member) != nullptr) samples.push_back(pick(rank));
  }
  return sample_median(samples);
}

void compare_times(RunComparison& comparison, const Value& predicted_rank, const std::vector<Value>& runs) {
  const Value& first = entry_of_rank(runs.front(), 0);
  for (const Value::Member& part : first.at("time").members()) {
    const auto pick = [&](const Value& rank) { return rank.at("time").at(part.key).as_real(); };
    comparison.parts.push_back(
        {part.key.substr(0, part.key.rfind('_')), pick(predicted_rank), median_of_rank_zero(runs, "time", pick)});
  }
  for (const Value& entry : first.at("operations").items()) {
    const auto pick = [&](const Value& rank) { return time_of_kind(rank, entry.at("kind")).as_real(); };
    comparison.operations.push_back(
        {entry.at("kind").as_text(), pick(predicted_rank), median_of_rank_zero(runs, "operations", pick)});
  }
  std::ranges::sort(comparison.operations, std::greater(),
                    [](const ComparedFigure& kind) { return std::abs(kind.predicted - kind.measured); });
}

/// Every number below `measured`, under its dotted name.
void pair_numbers(std::vector<ComparedFigure>& figures, const std::string& name, const Value& predicted,
                  const Value& measured) {
  if (measured.is_number()) figures.push_back({name, predicted.as_real(), measured.as_real()});
  for (const auto& [key, value] : measured.members()) {
    pair_numbers(figures, fmt::format("{}.{}", name, key), predicted.at(key), value);
  }
}

/// A figure of the whole job, as a table of runs has it, is that of the worst rank.
void compare_worst_memory(RunComparison& comparison, const Value& predicted, const Value& run) {
  ComparedRank worst{predicted.at("worst_rank").as_integer()};
  for (const char* key : {"peak_allocated_bytes", "peak_reserved_bytes", "peak_device_bytes", "peak_host_bytes"}) {
    pair_numbers(worst.memory, key, predicted.at(key), run.at(key));
  }
  if (!worst.memory.empty()) comparison.ranks.push_back(worst);
}

void compare_ranks(RunComparison& comparison, const Value& predicted, const Value& run) {
  for (const Value& measured : run.at("ranks").items()) {
    ComparedRank rank{measured.at("ids").items().at(0).as_integer()};
    const Value& expected = entry_of_rank(predicted, rank.rank);
    for (const char* key : {"tensor_bytes", "tier_peak_bytes", "collectives"}) {
      pair_numbers(rank.counted, key, expected.at(key), measured.at(key));
    }
    const Value& step = expected.at("phases").at("steady_step");
    for (const std::string level : {"tensor_bytes", "allocated_bytes", "reserved_bytes", "device_bytes"}) {
      pair_numbers(rank.memory, "peak_" + level, step.at(level), measured.at("peak_" + level));
    }
    // A CPU's count of tensors also holds those that a GPU would offload.
    if (measured.at("peak_tensor_bytes").is_number() && measured.at("peak_allocated_bytes").is_null()) {
      for (const char* tier : {"pageable", "pinned", "locked"}) {
        rank.memory.front().predicted += expected.at("tier_peak_bytes").at(tier).as_real();
      }
    }
    if (const Value* pinned = measured.find("peak_pinned_bytes")) {
      pair_numbers(rank.host, "peak_host_bytes", step.at("host_bytes"), measured.at("peak_process_bytes"));
      pair_numbers(rank.host, "peak_pinned_bytes", step.at("pinned_bytes"), *pinned);
    }
    comparison.ranks.push_back(rank);
  }
  if (comparison.ranks.empty()) compare_worst_memory(comparison, predicted, run);
}

/// Empty unless some rank has read counts.
std::vector<RecordedCounts> counts_in(const Value& run, Count ranks) {
  const auto has_counts = [](const Value& rank) { return rank.find("counts") != nullptr; };
  if (std::ranges::none_of(run.at("ranks").items(), has_counts)) return {};
  std::vector<RecordedCounts> by_rank(ranks);
  for (Count rank = 0; rank < ranks; ++rank) {
    for (const Value& list : entry_of_rank(run, rank).at("counts").items()) {
      std::vector<Count>& counts = by_rank[rank].emplace_back();
      for (const Value& count : list.items()) counts.push_back(count.as_integer());
    }
  }
  return by_rank;
}

/// The job as one rank has it on PyTorch's fake process group: no peers, no NCCL, and links that take no time.
ResolvedScenario without_peers(ResolvedScenario resolved) {
  constexpr double kAsGoodAsEndless = 1e6;
  Machine machine = *resolved.scenario.machine;
  for (FabricCurve* curve : {&machine.gpu_link.curve, &machine.network.curve, &machine.host_link.curve}) {
    *curve = {.launch_us = 0, .hop_us = 0, .bulk_launch_us = 0, .bulk_hop_us = 0, .efficiency = kAsGoodAsEndless};
  }
  machine.host_link.node_gb_per_s = kAsGoodAsEndless;
  machine.device.communicator_mib = machine.device.peer_mib = machine.device.speed_spread = 0;
  resolved.scenario.machine = std::make_shared<const Machine>(std::move(machine));
  return resolved;
}

template <class Wanted>
std::optional<double> worst_memory_error(const std::vector<ComparedRank>& ranks, Wanted wanted) {
  std::optional<double> worst;
  for (const ComparedRank& rank : ranks) {
    for (const ComparedFigure& figure : rank.memory) {
      if (wanted(figure.name) && (!worst || std::abs(figure.error()) > std::abs(*worst))) worst = figure.error();
    }
  }
  return worst;
}

Value figure_value(const ComparedFigure& figure) {
  return Value::object({{"predicted", figure.predicted}, {"measured", figure.measured}, {"error", figure.error()}});
}

Value figures_value(const std::vector<ComparedFigure>& figures) {
  Value object = Value::object();
  for (const ComparedFigure& figure : figures) object[figure.name] = figure_value(figure);
  return object;
}

}  // namespace

std::optional<bool> RunComparison::counts_exact() const {
  std::optional<bool> exact;
  for (const ComparedRank& rank : ranks) {
    for (const ComparedFigure& figure : rank.counted) exact = exact.value_or(true) && figure.error() == 0;
  }
  return exact;
}

std::optional<double> RunComparison::memory_error() const {
  return worst_memory_error(ranks, [](const std::string& /*name*/) { return true; });
}

std::optional<double> RunComparison::allocated_error() const {
  for (const char* level : {"peak_allocated_bytes", "peak_tensor_bytes"}) {
    if (const auto error = worst_memory_error(ranks, [&](const std::string& key) { return key == level; }))
      return error;
  }
  return std::nullopt;
}

RunComparison compare_with_runs(const MeasuredScenario& measured) {
  const bool fake_group = measured.runs.front().at("fake_group") == Value(true);
  const Simulation simulation = simulate(fake_group ? without_peers(measured.resolved) : measured.resolved);
  const Scenario& scenario = simulation.scenario();
  Value predicted = to_value(simulation);
  RunComparison comparison{measured.name, simulation.resolved, simulation.fits(), fake_group};
  if (simulation.uncertainty.verdict == Verdict::unknown) comparison.predicted_to_fit.reset();
  compare_step_time(comparison, predicted, measured.runs);
  compare_times(comparison, entry_of_rank(predicted, 0), measured.runs);

  const Value& run = measured.runs.front();
  if (const auto counts = counts_in(run, scenario.gpus); !counts.empty()) {
    const ProgramSet program_set = lower(scenario, RankDetail::every_rank);
    predicted =
        to_value(simulation_of(measured.resolved, simulate(program_set, scenario, {.recorded_counts = counts})));
  }
  compare_ranks(comparison, predicted, run);
  return comparison;
}

Value to_value(const RunComparison& comparison) {
  Value ranks = Value::list();
  for (const ComparedRank& rank : comparison.ranks) {
    ranks.push_back(Value::object({{"rank", rank.rank},
                                   {"counted", figures_value(rank.counted)},
                                   {"memory", figures_value(rank.memory)},
                                   {"host_memory", figures_value(rank.host)}}));
  }
  return Value::object({{"name", comparison.name},
                        {"predicted_to_fit", value_or_null(comparison.predicted_to_fit)},
                        {"fake_group", comparison.fake_group},
                        {"step_time_s", comparison.step_time ? figure_value(*comparison.step_time) : Value()},
                        {"noise", comparison.noise},
                        {"step_times_s", Value::list_of(comparison.step_seconds)},
                        {"parts_s", figures_value(comparison.parts)},
                        {"operations_s", figures_value(comparison.operations)},
                        {"memory_exact", value_or_null(comparison.counts_exact())},
                        {"memory_error", value_or_null(comparison.memory_error())},
                        {"allocated_error", value_or_null(comparison.allocated_error())},
                        {"ranks", ranks},
                        {"scenario", to_value(comparison.resolved.scenario)},
                        {"assumptions", Value::list_of(comparison.resolved.assumptions)},
                        {"warnings", Value::list_of(comparison.resolved.warnings)}});
}

}  // namespace rankcast
