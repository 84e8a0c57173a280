#include "api/measuring/measured_run.hpp"

#include <algorithm>

#include "base/statistics.hpp"

namespace rankcast {
namespace {

std::optional<double> number_in(const Value& entry, std::string_view key) {
  return entry.at(key).is_number() ? std::optional(entry.at(key).as_real()) : std::nullopt;
}

MeasuredPeaks peaks_in(const Value& entry, std::string_view host_key) {
  return {number_in(entry, "peak_tensor_bytes"),
          number_in(entry, "peak_allocated_bytes"),
          number_in(entry, "peak_reserved_bytes"),
          number_in(entry, "peak_device_bytes"),
          number_in(entry, host_key),
          number_in(entry, "peak_pinned_bytes")};
}

RankUsage usage_in(const Value& entry) {
  // A file has no tier or collective that a later release added.
  const auto count_in = [](const Value& object, std::string_view key) {
    return static_cast<Count>(number_in(object, key).value_or(0));
  };
  const Value& bytes = entry.at("tensor_bytes");
  RankUsage usage{{count_in(bytes, "at_rest"), count_in(bytes, "forward"), count_in(bytes, "backward"),
                   count_in(bytes, "step"), count_in(bytes, "peak")}};
  for (std::size_t tier = 0; tier < kTierCount; ++tier)
    usage.tier_peaks[tier] = count_in(entry.at("tier_peak_bytes"), name_of(static_cast<Tier>(tier)));
  for (std::size_t kind = 0; kind < kCountedCollectives; ++kind) {
    const Value& traffic = entry.at("collectives").at(name_of(static_cast<CollectiveKind>(kind)));
    usage.collectives[kind] = {count_in(traffic, "calls"), count_in(traffic, "bytes")};
  }
  return usage;
}

MeasuredRank measured_rank_from(const Value& entry) {
  MeasuredRank rank{.rank = entry.at("ids").items().at(0).as_integer(), .peaks = peaks_in(entry, "peak_process_bytes")};
  if (entry.at("tensor_bytes").is_object()) rank.usage = usage_in(entry);
  for (std::size_t part = 0; part < kStepParts.size(); ++part)
    rank.part_seconds[part] = number_in(entry.at("time"), std::string(kStepParts[part]) + "_s");
  for (const Value& kind : entry.at("operations").items()) {
    rank.operations.push_back({kind.at("kind").as_text(), kind.at("calls").as_integer(), kind.at("time_s").as_real()});
  }
  for (const Value& list : entry.at("counts").items()) {
    std::vector<Count>& counts = rank.counts.emplace_back();
    for (const Value& count : list.items()) counts.push_back(count.as_integer());
  }
  return rank;
}

/// The job's own list, or else that of its slowest rank in each step.
std::vector<double> steps_in(const Value& document) {
  std::vector<double> seconds;
  const auto take_slower = [&](const Value& entry) {
    const std::vector<Value>& own = entry.at("step_times_s").items();
    seconds.resize(std::max(seconds.size(), own.size()));
    for (std::size_t step = 0; step < own.size(); ++step) seconds[step] = std::max(seconds[step], own[step].as_real());
  };
  take_slower(document);
  if (seconds.empty()) std::ranges::for_each(document.at("ranks").items(), take_slower);
  return seconds;
}

}  // namespace

const MeasuredRank* MeasuredRun::find_rank(Count rank) const {
  const auto found = std::ranges::find(ranks, rank, &MeasuredRank::rank);
  return found == ranks.end() ? nullptr : &*found;
}

MeasuredRun measured_run_from(const Value& document) {
  MeasuredRun run{.step_seconds = number_in(document, "step_time_s"),
                  .steps = steps_in(document),
                  .fake_group = document.at("fake_group") == Value(true),
                  .worst = peaks_in(document, "peak_host_bytes")};
  if (!run.step_seconds && !run.steps.empty()) run.step_seconds = sample_median(run.steps);
  for (const Value& entry : document.at("ranks").items()) run.ranks.push_back(measured_rank_from(entry));
  return run;
}

}  // namespace rankcast
