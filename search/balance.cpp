#include "search/balance.hpp"

#include <algorithm>
#include <utility>
#include <vector>

#include "model/pipeline_layout.hpp"

namespace rankcast::search {
namespace {

constexpr double kLeastGainOfRank = 0.01, kLeastGainOfStage = 0.05;
/// Of two layouts that are as fast, the better has less on the early ranks, which hold more micro-batches.
constexpr double kBurdenOfFirstRank = 1e-3;

/// In seconds. A stage goes at the pace of the slower.
struct StageWork {
  double device = 0, host = 0;
};

StageWork work_of(const PartFigures& part) {
  Nanoseconds total = 0;
  for (const PassTime& pass : {part.forward, part.backward}) total += pass.own + pass.exchange + pass.weights;
  return {to_seconds(total), to_seconds(part.host)};
}

struct StageLoads {
  std::vector<double> stages, ranks;  // in seconds
  double unevenness = 0;              // a sum of squares, which falls with every move that evens either out
};

class Balancer {
 public:
  Balancer(const PipelineLayout& even, const PassFigures& figures)
      : ranks_(even.ranks()), chunks_(even.chunks()), first_(work_of(figures.rest)), last_(work_of(figures.head)) {
    for (const PartFigures& sum : figures.before_layer) before_layer_.push_back(work_of(sum));
    for (const VirtualStage& stage : even.stages()) {
      rank_of_stage_.push_back(even.place_of(std::ssize(counts_)).rank);
      counts_.push_back(stage.layers());
    }
  }

  Value balance() {
    const StageLoads even = loads();
    while (move_one_layer()) {
    }
    const StageLoads now = loads();
    const double rank_gain = 1 - std::ranges::max(now.ranks) / std::ranges::max(even.ranks);
    const double stage_gain = 1 - std::ranges::max(now.stages) / std::ranges::max(even.stages);
    return rank_gain > kLeastGainOfRank || stage_gain > kLeastGainOfStage ? Value::list_of(counts_) : Value();
  }

 private:
  [[nodiscard]] StageLoads loads() const {
    StageLoads result{.ranks = std::vector<double>(ranks_)};
    Count first = 0;
    for (const Count layers : counts_) {
      const bool is_first = result.stages.empty(), is_last = result.stages.size() + 1 == counts_.size();
      const auto seconds = [&](double StageWork::* part) {
        return before_layer_[first + layers].*part - before_layer_[first].*part + (is_first ? first_.*part : 0) +
               (is_last ? last_.*part : 0);
      };
      result.stages.push_back(std::max(seconds(&StageWork::device), seconds(&StageWork::host)));
      first += layers;
    }
    for (std::size_t stage = 0; stage < counts_.size(); ++stage) {
      result.ranks[rank_of_stage_[stage]] += result.stages[stage];
      result.unevenness += result.stages[stage] * result.stages[stage];
    }
    for (Count rank = 0; rank < ranks_; ++rank) {
      const double burden = 1 + kBurdenOfFirstRank * static_cast<double>(ranks_ - rank) / static_cast<double>(ranks_);
      result.unevenness += burden * result.ranks[rank] * result.ranks[rank] / static_cast<double>(chunks_);
    }
    return result;
  }

  /// From the slowest stage, or a stage of the slowest rank, to where it helps most. Only the two ends may be empty.
  bool move_one_layer() {
    const StageLoads before = loads();
    const auto slowest_rank = std::ranges::max_element(before.ranks) - before.ranks.begin();
    const double slowest_stage = std::ranges::max(before.stages);
    double least = before.unevenness;
    std::vector<Count> best;
    for (std::size_t from = 0; from < counts_.size(); ++from) {
      const bool at_an_end = from == 0 || from + 1 == counts_.size();
      const bool slow = rank_of_stage_[from] == slowest_rank || (at_an_end && before.stages[from] == slowest_stage);
      if (!slow || counts_[from] <= (at_an_end ? 0 : 1)) continue;
      --counts_[from];
      for (Count& count : counts_) {
        ++count;
        if (const double unevenness = loads().unevenness; unevenness < least) {
          least = unevenness;
          best = counts_;
        }
        --count;
      }
      ++counts_[from];
    }
    if (best.empty()) return false;
    counts_ = std::move(best);
    return true;
  }

  Count ranks_, chunks_;
  StageWork first_, last_;  // beside the layers
  std::vector<StageWork> before_layer_;
  std::vector<Count> rank_of_stage_, counts_;
};

}  // namespace

Value balanced_layout(Scenario job, const PassFigures& figures) {
  job.pipeline_layout = {};
  return job.pp == 1 ? Value() : Balancer(PipelineLayout(job), figures).balance();
}

}  // namespace rankcast::search
