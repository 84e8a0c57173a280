// `rankcast plan`: which configuration, on how many GPUs, at what cost?
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "api/planning/launch/job_settings.hpp"
#include "api/planning/simulate.hpp"
#include "search/advice.hpp"
#include "search/checkpoints.hpp"
#include "search/search.hpp"

namespace rankcast {

struct PlanRequest {
  ScenarioRequest scenario;  // its keys machine, gpus and framework may be lists
  /// The command's own flags, as keys: machines, gpus, frameworks, tune, top, headroom, exhaustive, threads, maximize,
  /// tokens, price, mtbf and checkpoint_speed. Values are typed or text, and lists may be text with commas.
  Value options = Value::object();
  search::Watcher progress;
};

/// Members are absent where the options that they need are.
struct TrainingCost {
  double gpu_hours_per_billion_tokens = 0;
  std::optional<double> money_per_billion_tokens;
  std::optional<double> days, gpu_hours, money;
  std::optional<search::CheckpointPolicy> checkpoints;  // the other figures allow for its goodput
};

struct RankedPlan {
  Simulation simulation;
  Value chosen;  // the keys that the search set
  Fullness fullness;
  TrainingCost cost;
  bool on_frontier = false;  // no other plan is both faster and cheaper
};

struct PlanReport {
  search::SearchCounts counts;
  double least_headroom = 0;
  bool compares_clusters = false;        // `plans` has the best of each machine and count, not the leaders of one
  std::vector<RankedPlan> plans;         // by falling tokens a second
  std::string maximized;                 // the key, if any
  std::vector<search::Tip> suggestions;  // for the first plan
  std::optional<RankedPlan> nearest_miss;
  search::Advice advice;           // for the nearest miss
  std::vector<JobChange> changed;  // by the first plan, against the job that the user's files describe
  std::vector<std::string> assumptions;

  /// The first plan, or else the nearest miss, if there is one.
  [[nodiscard]] const RankedPlan* lead() const;
  /// The settings that are not modelled and could turn the answer, be it a plan or that there is none.
  [[nodiscard]] std::vector<Unmodelled> undecided() const;
};

PlanReport find_plans(const PlanRequest& request);

/// "ZeRO-3, hpZ 8, offload cpu, recompute": how the job is spread, without its batch.
std::string summary_of(const Scenario& scenario);
/// What a step loses most to: "compute" if that is little.
std::string limit_of(const Simulation& simulation);

}  // namespace rankcast
