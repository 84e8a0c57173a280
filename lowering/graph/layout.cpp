#include "lowering/graph/layout.hpp"

#include <algorithm>

#include "model/specs/implementation.hpp"
#include "model/specs/training_loop.hpp"

namespace rankcast::graph {
namespace {

kernel::VocabularySlice slice_vocabulary(const Scenario& scenario, Count parts, Count part) {
  const Count vocab_size = scenario.model->vocab;
  const Count multiple = implementation_of(scenario).vocabulary_multiple;
  const Count width = round_up(ceil_div(vocab_size, parts), multiple);
  return {width, std::clamp<Count>(vocab_size - part * width, 0, width), part * width};
}

}  // namespace

RankLayout::RankLayout(const Scenario& scenario, const Placement& placement)
    : batch(scenario.micro_batch * training_loop(scenario).sequences_in_sample),
      length(ceil_div(scenario.seq_len, scenario.cp)),
      first_position(placement.index(GroupRole::context) * length),
      tp(scenario.tp),
      tp_index(placement.index(GroupRole::tensor)),
      ep(scenario.ep),
      ep_index(placement.index(GroupRole::expert)),
      expert_tp_index(placement.rank() % scenario.expert_tp),
      pipeline(scenario),
      pipeline_rank(placement.index(GroupRole::pipeline)),
      sequence_parallel(scenario.sequence_parallel && tp > 1),
      vocabulary_parallel(tp > 1 && implementation_of(scenario).splits_vocabulary),
      vocabulary(vocabulary_parallel ? slice_vocabulary(scenario, tp, tp_index) : slice_vocabulary(scenario, 1, 0)) {}

}  // namespace rankcast::graph
