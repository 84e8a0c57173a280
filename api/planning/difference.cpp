#include "api/planning/difference.hpp"

#include <algorithm>
#include <cmath>
#include <functional>
#include <map>

#include <fmt/core.h>

namespace rankcast {
namespace {

using Unit = FigurePair::Unit;
using NamedAmounts = std::map<std::string, double>;

constexpr double kLeastShare = 0.005;  // of the peak or the step, or of a collective's own figure
constexpr std::size_t kMostFigures = 8;

double gap_of(const FigurePair& figure) { return std::abs(figure.recorded - figure.lowered); }

/// What only one side has counts as 0 on the other.
std::vector<FigurePair> differing(NamedAmounts recorded, NamedAmounts lowered, Unit unit, double whole) {
  for (const auto& [name, amount] : lowered) recorded.try_emplace(name);
  std::vector<FigurePair> figures;
  for (const auto& [name, amount] : recorded) {
    const FigurePair figure{name, unit, amount, lowered[name]};
    if (gap_of(figure) > kLeastShare * (whole > 0 ? whole : amount)) figures.push_back(figure);
  }
  std::ranges::stable_sort(figures, std::greater(), gap_of);
  figures.resize(std::min(figures.size(), kMostFigures));
  return figures;
}

NamedAmounts bytes_by_category(const RankPrediction& rank) {
  NamedAmounts figures;
  for (const auto& [category, name] : names_of(Category{})) {
    figures[std::string(name)] = static_cast<double>(rank.peak.by_category[static_cast<std::size_t>(category)]);
  }
  return figures;
}

NamedAmounts bytes_by_module(const RankPrediction& rank) {
  NamedAmounts figures;
  for (const TensorTotal& total : rank.peak.by_module) figures[total.name] = static_cast<double>(total.bytes);
  return figures;
}

/// The two name their other kernels differently, so those count as one.
NamedAmounts seconds_by_kind(const RankPrediction& rank) {
  NamedAmounts figures{{"exposed communication", to_seconds(rank.time.exposed_communication)},
                       {"exposed offload", to_seconds(rank.time.exposed_offload)},
                       {"idle", to_seconds(rank.time.idle)}};
  for (const auto& [kind, calls, time] : rank.by_kind) {
    if (enum_named<CollectiveKind>(kind) || kind == "transfer") continue;
    figures[kind.ends_with("matmul") ? "matmul" : kind == "attention" ? kind : "other kernels"] += to_seconds(time);
  }
  return figures;
}

NamedAmounts traffic_by_kind(const RankPrediction& rank, Count Traffic::* figure) {
  NamedAmounts figures;
  for (std::size_t kind = 0; kind < kCountedCollectives; ++kind) {
    const std::string name =
        fmt::format("{}{}", name_of(static_cast<CollectiveKind>(kind)), figure == &Traffic::calls ? " calls" : "");
    figures[name] = static_cast<double>(rank.usage.collectives[kind].*figure);
  }
  return figures;
}

}  // namespace

JobDifference difference(const PricedJob& recorded, const PricedJob& lowered) {
  const auto memory = [&](const char* name, Bytes PhaseMemory::* level) {
    return FigurePair{name, Unit::bytes, static_cast<double>(recorded.peak().*level),
                      static_cast<double>(lowered.peak().*level)};
  };
  const RankPrediction& ours = recorded.worst_rank();
  const RankPrediction& theirs = lowered.worst_rank();
  const auto peak = static_cast<double>(ours.usage.tensor_bytes.peak);
  JobDifference result{
      .totals = {memory("allocated", &PhaseMemory::allocated),
                 memory("reserved", &PhaseMemory::reserved),
                 {"step", Unit::seconds, recorded.step_seconds(), lowered.step_seconds()}},
      .categories = differing(bytes_by_category(ours), bytes_by_category(theirs), Unit::bytes, peak),
      .time = differing(seconds_by_kind(ours), seconds_by_kind(theirs), Unit::seconds, recorded.step_seconds())};
  if (!theirs.peak.by_module.empty()) {
    result.modules = differing(bytes_by_module(ours), bytes_by_module(theirs), Unit::bytes, peak);
  }
  for (const auto& [figure, unit] :
       {std::pair(&Traffic::bytes, Unit::bytes), std::pair(&Traffic::calls, Unit::calls)}) {
    const auto figures = differing(traffic_by_kind(ours, figure), traffic_by_kind(theirs, figure), unit, 0);
    result.collectives.insert(result.collectives.end(), figures.begin(), figures.end());
  }
  return result;
}

}  // namespace rankcast
