#include "api/planning/plan.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <utility>

#include <fmt/core.h>

#include "api/planning/plan_options.hpp"
#include "base/text.hpp"
#include "machine/machine.hpp"
#include "model/scenario_keys.hpp"
#include "search/bounded_keys.hpp"
#include "search/changes.hpp"

namespace rankcast {
namespace {

constexpr Count kMostGpusOnLadder = 16'384;
constexpr Count kLadderBeyondFit = 4, kLadderBeyondOffload = 64;
constexpr Count kShortestSequence = 256;
constexpr Count kLargestMicroBatch = 4096;

/// 1, 2, 4, ... GPUs within a node, then 1, 2, 3, 4, 6, 8, 12, ... nodes.
std::vector<Count> gpu_ladder(Count gpus_per_node) {
  std::vector<Count> counts;
  for (Count gpus = 1; gpus < gpus_per_node; gpus *= 2) counts.push_back(gpus);
  for (Count nodes = 1; nodes * gpus_per_node <= kMostGpusOnLadder; nodes *= 2) {
    counts.push_back(nodes * gpus_per_node);
    if (nodes > 1) counts.push_back(nodes * gpus_per_node * 3 / 2);
  }
  return counts;
}

TrainingCost training_cost(const Simulation& simulation, const PlanOptions& options, std::size_t machine) {
  const Scenario& scenario = simulation.scenario();
  TrainingCost cost;
  if (options.mtbf_hours) {
    const double checkpoint_s =
        static_cast<double>(search::checkpoint_bytes(scenario)) / (*options.checkpoint_gb_per_s * 1e9);
    if (checkpoint_s > 10 * 3600 * *options.mtbf_hours) {
      throw InputError({.key = "checkpoint_speed",
                        .problem = fmt::format("a checkpoint takes {:.3g} hours, and would hardly ever be finished",
                                               checkpoint_s / 3600),
                        .remedy = "Give it in GB/s, and mtbf in hours"});
    }
    cost.checkpoints =
        search::best_checkpoint_policy(simulation.step_seconds(), checkpoint_s, 3600 * *options.mtbf_hours);
  }
  const double goodput = cost.checkpoints ? cost.checkpoints->goodput : 1;
  cost.gpu_hours_per_billion_tokens = 1e9 / (3600 * simulation.tokens_per_s_per_gpu() * goodput);
  if (!options.prices.empty())
    cost.money_per_billion_tokens = cost.gpu_hours_per_billion_tokens * options.prices[machine];
  if (!options.tokens) return cost;
  cost.gpu_hours = cost.gpu_hours_per_billion_tokens * *options.tokens / 1e9;
  cost.days = *cost.gpu_hours / static_cast<double>(24 * scenario.gpus);
  if (!options.prices.empty()) cost.money = *cost.gpu_hours * options.prices[machine];
  return cost;
}

/// In hours for a billion tokens.
double duration_of(const RankedPlan& plan) {
  return plan.cost.gpu_hours_per_billion_tokens / static_cast<double>(plan.simulation.scenario().gpus);
}

double expense_of(const RankedPlan& plan) {
  return plan.cost.money_per_billion_tokens.value_or(plan.cost.gpu_hours_per_billion_tokens);
}

class Planner {
 public:
  explicit Planner(const PlanRequest& request) : options_(read_plan_options(request)) {
    for (std::size_t machine = 0; machine < options_.machines.size(); ++machine) {
      for (const Value& framework : options_.frameworks) {
        ScenarioRequest scenario = options_.scenario;
        if (!options_.machines[machine].is_null()) scenario.keys["machine"] = options_.machines[machine];
        if (!framework.is_null()) scenario.keys["framework"] = framework;
        if (options_.gpus.size() == 1) scenario.keys["gpus"] = options_.gpus.front();
        ventures_.push_back({ScenarioInputs(scenario), machine});
      }
    }
    given_ = ventures_.front().inputs.given();
    climbs_ = options_.gpus.empty() && given_.find("gpus") == nullptr && options_.maximize.empty();
    report_.compares_clusters = climbs_ || options_.gpus.size() > 1 || options_.machines.size() > 1;
    report_.least_headroom = options_.search.headroom;
    report_.maximized = options_.maximize;
    if (report_.compares_clusters) options_.search.top = 1;
  }

  PlanReport run() && {
    for (const Venture& venture : ventures_) {
      if (options_.maximize.empty()) {
        search_counts(venture);
      } else {
        search_at(venture, Value::object({{options_.maximize, largest_that_fits(venture)}}));
      }
    }
    if (!found_.empty()) {
      rank_found();
      explain_best();
    } else if (!report_.counts.interrupted) {
      explain_miss();
    }
    note_assumptions();
    return std::move(report_);
  }

 private:
  /// The user's inputs on one machine under one framework.
  struct Venture {
    ScenarioInputs inputs;
    std::size_t machine = 0;
  };
  struct Found {
    const Venture* venture = nullptr;
    Value pinned;
    search::Trial trial;
    RankedPlan plan;
  };

  /// The job as `simulate` would take it, unless it lacks something that only the search supplies.
  static std::optional<Scenario> job_as_given(const Venture& venture, const Value& pinned) {
    try {
      return venture.inputs.resolve(pinned).scenario;
    } catch (const InputError&) {
      return std::nullopt;
    }
  }

  [[nodiscard]] Found ranked(const Venture& venture, const Value& pinned, search::Trial trial) const {
    RankedPlan plan{simulation_of(trial.resolved, trial.prediction), trial.changes, trial.fullness};
    for (const char* key : {"framework", "global_batch"}) plan.chosen.erase(key);
    const std::optional<Scenario> job = job_as_given(venture, pinned);
    const Value usual = job ? search::settings_of(*job) : Value();
    for (const auto& [key, value] : trial.changes.members()) {
      const bool stays_off = value == "none" && (usual.is_null() || usual.at(key) == "none");
      if (value == given_.at(key) || (given_.at(key).is_null() && stays_off)) plan.chosen.erase(key);
    }
    plan.cost = training_cost(plan.simulation, options_, venture.machine);
    return {&venture, pinned, std::move(trial), std::move(plan)};
  }

  [[nodiscard]] search::SearchOptions options_for(const Value& pinned) const {
    search::SearchOptions options = options_.search;
    if (!options.watcher || pinned.members().empty()) return options;
    options.watcher = [this, lead = search::as_flags(pinned)](double share, std::string_view text) {
      return options_.search.watcher(share, fmt::format("{}: {}", lead, text));
    };
    return options;
  }

  /// The best plan's scenario, if any fits.
  std::optional<Scenario> search_at(const Venture& venture, const Value& pinned) {
    const search::Space space(venture.inputs, pinned, options_.tune);
    if (space.candidates().empty()) {
      if (!refusal_) refusal_ = space.refusal();
      return std::nullopt;
    }
    std::vector<search::Trial> trials = search::best_plans(space, options_for(pinned), report_.counts);
    if (trials.empty()) {
      last_missed_ = {&venture, pinned};
      return std::nullopt;
    }
    Scenario best = trials.front().scenario();
    for (search::Trial& trial : trials) found_.push_back(ranked(venture, pinned, std::move(trial)));
    return best;
  }

  /// Offload fits on very few GPUs, so the ladder ends some way beyond the first best plan without it.
  void search_counts(const Venture& venture) {
    if (!climbs_ && options_.gpus.size() < 2) {
      search_at(venture, Value::object());
      return;
    }
    const Count node = venture.inputs.machine()->gpus_per_node;
    const bool offload_asked = given_.at("offload_optimizer").is_text() && given_.at("offload_optimizer") != "none";
    Count most = kMostGpusOnLadder;
    for (const Count gpus : climbs_ ? gpu_ladder(node) : options_.gpus) {
      if (report_.counts.interrupted || (climbs_ && gpus > most)) return;
      const std::optional<Scenario> best = search_at(venture, Value::object({{"gpus", gpus}}));
      if (!best) continue;
      const bool settled = best->offload_optimizer == Offload::none || offload_asked;
      most = std::min(most, std::max(node, gpus * (settled ? kLadderBeyondFit : kLadderBeyondOffload)));
    }
  }

  /// Sequences go up in steps of at most a sixteenth, and micro-batches through all that the batch allows.
  [[nodiscard]] std::vector<Count> sizes_to_maximize(const Venture& venture) const {
    std::vector<Count> sizes;
    if (options_.maximize == "micro_batch") {
      const Value& total = given_.at("global_batch");
      if (!total.is_null()) return search::divisors_of(total.as_integer(), kLargestMicroBatch);
      for (Count size = 1; size <= kLargestMicroBatch; ++size) sizes.push_back(size);
      return sizes;
    }
    const Architecture& model = *venture.inputs.model();
    const Count most =
        model.positions ? model.max_positions : static_cast<Count>(find_scenario_key("seq_len")->maximum);
    for (Count length = std::min(kShortestSequence, most); length <= most;) {
      sizes.push_back(length);
      length +=
          std::max(kShortestSequence, static_cast<Count>(std::bit_floor(static_cast<std::uint64_t>(length))) / 16);
    }
    return sizes;
  }

  /// The smallest size if none fits. A size that the other keys rule out counts as the next larger that they allow.
  Count largest_that_fits(const Venture& venture) {
    const std::vector<Count> sizes = sizes_to_maximize(venture);
    constexpr std::size_t kMostSizesSkipped = 16;
    std::size_t best = 0;
    for (std::size_t low = 1, high = sizes.size(); low < high && !report_.counts.interrupted;) {
      const std::size_t middle = (low + high) / 2;
      bool fits = false;
      for (std::size_t place = middle; place < std::min(high, middle + kMostSizesSkipped); ++place) {
        const Value pinned = Value::object({{options_.maximize, sizes[place]}});
        const search::Space space(venture.inputs, pinned, options_.tune);
        if (space.candidates().empty()) continue;
        fits = search::any_plan_fits(space, options_for(pinned), report_.counts);
        if (fits) best = place;
        break;
      }
      (fits ? low : high) = fits ? best + 1 : middle;
    }
    return sizes[best];
  }

  void rank_found() {
    std::ranges::stable_sort(found_, {}, [](const Found& one) { return duration_of(one.plan); });
    std::vector<const Venture*> shown;
    for (const Found& one : found_) {
      const bool leads = std::ranges::count(shown, one.venture) == 0;
      if (!report_.compares_clusters && report_.plans.size() >= options_.search.top && !leads) continue;
      shown.push_back(one.venture);
      const auto is_as_cheap = [&](const RankedPlan& faster) { return expense_of(faster) <= expense_of(one.plan); };
      const bool on_frontier = std::ranges::none_of(report_.plans, is_as_cheap);
      report_.plans.push_back(one.plan);
      report_.plans.back().on_frontier = on_frontier;
    }
  }

  void explain_best() {
    const Found& best = found_.front();
    const ScenarioInputs& inputs = best.venture->inputs;
    const auto is_given = [&](const char* key) { return given_.find(key) != nullptr; };
    const std::optional<Scenario> job = job_as_given(*best.venture, best.pinned);
    if (job && std::ranges::any_of(std::array{"trainer", "accelerate", "deepspeed"}, is_given))
      report_.changed = job_changes(*job, best.trial.resolved);
    if (report_.counts.interrupted) return;
    report_.suggestions = search::find_suggestions({inputs, best.pinned, options_.tune}, best.trial, options_.search);
  }

  void explain_miss() {
    const auto& [venture, pinned] = last_missed_;
    if (venture == nullptr) throw InputError(*refusal_);
    const search::Space space(venture->inputs, pinned, options_.tune);
    std::optional<search::Trial> miss = search::nearest_miss(space, options_.search, report_.counts);
    if (!miss) return;
    for (const std::string_view hazard : space.avoided())
      report_.assumptions.push_back(fmt::format("not searched, since {}", hazard));
    report_.advice = search::find_remedies(venture->inputs, *miss, options_.search.headroom);
    report_.nearest_miss = ranked(*venture, pinned, std::move(*miss)).plan;
  }

  void note_assumptions() {
    std::vector<std::string>& notes = report_.assumptions;
    notes.push_back(
        fmt::format("a plan leaves {:g}% of GPU memory and host RAM free (--headroom)", 100 * report_.least_headroom));
    if (given_.find("global_batch") == nullptr) {
      notes.emplace_back(
          "the global batch is not given, so it is micro_batch x grad_accum, 1 each unless given, for each "
          "data-parallel rank of the given layout");
    }
    if (options_.frameworks.front().is_null() && given_.find("framework") == nullptr) {
      notes.emplace_back("one framework was searched; --framework deepspeed,fsdp2,megatron compares several");
    }
    const RankedPlan* lead = report_.lead();
    if (const auto keys =
            lead != nullptr ? search::unbounded_keys(lead->simulation.scenario()) : std::vector<std::string_view>();
        !keys.empty()) {
      notes.push_back(
          fmt::format("the bounds do not account for {}, so the whole grid was simulated", listed(keys, "and")));
    }
    if (report_.nearest_miss && given_.find("nvme_path") == nullptr &&
        report_.nearest_miss->simulation.scenario().spec().has_zero_config()) {
      notes.emplace_back("offload to NVMe was not searched; --nvme-path adds it");
    }
  }

  PlanOptions options_;
  std::vector<Venture> ventures_;
  Value given_;
  bool climbs_ = false;  // the count of GPUs is to be found
  std::vector<Found> found_;
  std::pair<const Venture*, Value> last_missed_;
  std::optional<InputError::Details> refusal_;
  PlanReport report_;
};

}  // namespace

const RankedPlan* PlanReport::lead() const {
  if (!plans.empty()) return &plans.front();
  return nearest_miss ? &*nearest_miss : nullptr;
}

std::vector<Unmodelled> PlanReport::undecided() const {
  if (lead() == nullptr) return {};
  const Simulation& job = lead()->simulation;
  return plans.empty() ? undecided_by(job.scenario(), false) : undecided_by(job.scenario(), job.prediction);
}

PlanReport find_plans(const PlanRequest& request) { return Planner(request).run(); }

}  // namespace rankcast
