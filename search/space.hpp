// The finite grid of configurations for one job on one number of GPUs under one framework. docs/plan.md lists it.
#pragma once

#include <cstddef>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.hpp"
#include "model/resolve.hpp"

namespace rankcast::search {

/// A way to spread the job: its degrees of parallelism, stage, offload and shard groups. Plans of one layout do not
/// really differ, so only the best of them is shown.
struct JobLayout {
  Value changes;
  Scenario scenario;  // of its first candidate
};

struct Candidate {
  std::size_t layout = 0;
  Count micro_batch = 1;
  Count vpp = 1;
  Recompute recompute = Recompute::none;
};

class Space {
 public:
  /// `pinned` are changes that hold for every candidate. `released` names keys that the user gave but wants searched.
  Space(ScenarioInputs inputs, const Value& pinned, std::vector<std::string> released = {});

  [[nodiscard]] const ScenarioInputs& inputs() const { return inputs_; }
  [[nodiscard]] const std::vector<JobLayout>& layouts() const { return layouts_; }
  /// Those of a layout are adjacent, and the first of them needs the least memory.
  [[nodiscard]] const std::vector<Candidate>& candidates() const { return candidates_; }
  /// Why the first point of the grid that was refused is no candidate; there is one whenever the grid is empty.
  [[nodiscard]] const std::optional<InputError::Details>& refusal() const { return refusal_; }
  /// The hazards for which points of the grid were left out.
  [[nodiscard]] const std::set<std::string_view>& avoided() const { return avoided_; }

  /// The same job with `more` pinned too.
  [[nodiscard]] Space with(const Value& more) const;

  [[nodiscard]] bool is_free(std::string_view key) const { return fixed_.find(key) == nullptr; }
  [[nodiscard]] Value changes_of(const Candidate& candidate) const;
  /// What those changes resolve to, but much quicker.
  [[nodiscard]] Scenario scenario_of(const Candidate& candidate) const;

 private:
  struct Degrees {
    Count tp = 1, cp = 1, pp = 1, ep = 1;
  };

  void read_job();
  void fix_written_sizes();
  [[nodiscard]] bool is_released(std::string_view key) const;
  [[nodiscard]] Count fixed_or(std::string_view key, Count otherwise) const;
  [[nodiscard]] std::vector<Count> values_of(std::string_view key, std::vector<Count> grid) const;
  void choose(Value& changes, std::string_view key, Value value) const;

  [[nodiscard]] std::vector<Degrees> degrees() const;
  [[nodiscard]] bool launches(const Degrees& degrees) const;
  [[nodiscard]] std::vector<Value> shardings(const Degrees& degrees) const;
  [[nodiscard]] std::vector<Value> offloads(Count stage) const;
  [[nodiscard]] std::vector<Value> shard_groups(const Degrees& degrees, Count stage) const;
  [[nodiscard]] std::vector<Count> micro_batches(Count sequences) const;
  [[nodiscard]] std::vector<Count> interleavings(Count pp) const;
  [[nodiscard]] std::vector<Recompute> recomputations(const Scenario& scenario) const;

  bool add_layout(const Degrees& degrees, Value changes);
  void add_candidates(const std::vector<Count>& micro_batches);
  void avoid_doubts();
  void note_refusal(const InputError& error);

  ScenarioInputs inputs_;
  std::vector<std::string> released_;
  Value pinned_;
  Value fixed_;
  const FrameworkSpec* framework_ = nullptr;
  Count gpus_ = 1, gpus_per_node_ = 1, global_batch_ = 1;
  std::vector<JobLayout> layouts_;
  std::vector<Candidate> candidates_;
  std::optional<InputError::Details> refusal_;
  std::set<std::string_view> avoided_;
};

/// The keys that a search chooses.
std::vector<std::string_view> searched_keys();

/// Those up to `most`, in rising order.
std::vector<Count> divisors_of(Count number, Count most);

}  // namespace rankcast::search
