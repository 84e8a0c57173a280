#include "search/floors.hpp"

#include <algorithm>
#include <limits>
#include <utility>

#include <fmt/core.h>

#include "base/parallel.hpp"
#include "model/lengths.hpp"
#include "model/scenario_keys.hpp"
#include "model/specs/sharding.hpp"
#include "search/bounds.hpp"

namespace rankcast::search {
namespace {

constexpr double kNoRoom = std::numeric_limits<double>::infinity();

/// All in which two candidates of a space can differ, and which their passes depend on.
std::string trace_key(const Scenario& job) {
  static const std::vector<const ScenarioKey*> kKeys = [] {
    std::vector<std::string_view> names{
        "seq_len", "micro_batch", "tp", "cp", "ep", "expert_tp", "sequence_parallel", "recompute", "recompute_modules"};
    names.insert(names.end(), kSwitchKeys.begin(), kSwitchKeys.end());
    std::vector<const ScenarioKey*> keys(names.size());
    std::ranges::transform(names, keys.begin(), find_scenario_key);
    return keys;
  }();
  Value values = Value::list(
      {sharding_policy(job).kind == PolicyKind::zero3, moves_parts_of_passes(job), job.recompute_layers > 0});
  for (const ScenarioKey* key : kKeys) values.push_back(key->read(job));
  return to_json(values);
}

bool differ_only_in_recomputation(Candidate one, const Candidate& other) {
  one.recomputation = other.recomputation;
  return one == other;
}

/// Where lengths vary, time follows shorter batches than memory does.
std::vector<Scenario> with_usual_lengths(std::vector<Scenario> jobs) {
  for (Scenario& job : jobs) job.seq_len = usual_length_alone(job);
  return jobs;
}

Floor tight_floor(const Scenario& job, const PassFigures& figures, const Scenario& usual,
                  const PassFigures& usual_figures, Floor floor, double most_fullness) {
  const Bounds bounds(job, figures);
  for (Count rank = 0; rank < job.pp && floor.fullness <= most_fullness; ++rank)
    floor.fullness = std::max(floor.fullness, fullness_of(*job.machine, bounds.device_bytes(rank), 0).worst());
  if (floor.fullness > most_fullness) return floor;
  const Nanoseconds time =
      &usual_figures == &figures ? bounds.scheduled_step_time() : Bounds(usual, usual_figures).scheduled_step_time();
  floor.step_time = std::max(floor.step_time, time);
  return floor;
}

}  // namespace

Floors::Floors(const Space& space, std::size_t threads)
    : space_(space), threads_(threads), floors_(space.candidates().size()) {}

void Floors::find_rough(const Watcher& watcher) {
  constexpr std::size_t kAtOnce = 256;
  const std::vector<Candidate>& candidates = space_.candidates();
  std::vector<std::size_t> lightest;  // each is the last of its like
  for (std::size_t index = 0; index < candidates.size(); ++index) {
    if (index + 1 == candidates.size() || !differ_only_in_recomputation(candidates[index], candidates[index + 1]))
      lightest.push_back(index);
  }
  for (std::size_t done = 0; done < lightest.size(); done += kAtOnce) {
    const double share = static_cast<double>(done) / static_cast<double>(lightest.size());
    if (!watcher(share, fmt::format("bounding {} configurations", floors_.size()))) break;
    const std::vector<Scenario> jobs =
        with_usual_lengths(jobs_of(std::span(lightest).subspan(done, std::min(kAtOnce, lightest.size() - done))));
    const std::vector<const PassFigures*> figures = figures_of(jobs);
    for_each_index(jobs.size(), threads_, [&](std::size_t place) {
      Floor floor{.rough = true};
      if (figures[place] != nullptr) {
        const Bounds bounds(jobs[place], *figures[place]);
        floor.step_time = bounds.step_time();
        floor.fullness = fullness_of(*jobs[place].machine, bounds.resident_bytes(), bounds.node_bytes()).worst();
      }
      const std::size_t first = done + place == 0 ? 0 : lightest[done + place - 1] + 1;
      for (std::size_t index = first; index <= lightest[done + place]; ++index) floors_[index] = floor;
    });
  }
}

void Floors::tighten(std::span<const std::size_t> candidates, double most_fullness) {
  const std::vector<Scenario> jobs = jobs_of(candidates), usual = with_usual_lengths(jobs);
  const std::vector<const PassFigures*> figures = figures_of(jobs), usual_figures = figures_of(usual);
  for_each_index(jobs.size(), threads_, [&](std::size_t place) {
    Floor& floor = floors_[candidates[place]];
    floor.rough = false;
    floor = figures[place] == nullptr || usual_figures[place] == nullptr
                ? Floor{.fullness = kNoRoom}
                : tight_floor(jobs[place], *figures[place], usual[place], *usual_figures[place], floor, most_fullness);
  });
}

std::vector<Scenario> Floors::jobs_of(std::span<const std::size_t> candidates) const {
  std::vector<Scenario> jobs;
  jobs.reserve(candidates.size());
  for (const std::size_t index : candidates) jobs.push_back(space_.scenario_of(space_.candidates()[index]));
  return jobs;
}

std::vector<const PassFigures*> Floors::figures_of(std::span<const Scenario> jobs) {
  using Trace = std::unique_ptr<const PassFigures>;
  std::vector<const Trace*> traces;
  std::vector<std::pair<const Scenario*, Trace*>> missing;
  for (const Scenario& job : jobs) {
    const auto [entry, is_new] = traces_.try_emplace(trace_key(job));
    traces.push_back(&entry->second);
    if (is_new) missing.emplace_back(&job, &entry->second);
  }
  for_each_index(missing.size(), threads_, [&](std::size_t place) {
    const auto [job, trace] = missing[place];
    try {
      *trace = std::make_unique<const PassFigures>(trace_pass_figures(*job, space_.layer_sample()));
    } catch (const InputError&) {
      trace->reset();
    }
  });
  std::vector<const PassFigures*> figures(traces.size());
  std::ranges::transform(traces, figures.begin(), [](const Trace* trace) { return trace->get(); });
  return figures;
}

}  // namespace rankcast::search
