// One rank's share of the batch and of the model.
#pragma once

#include "lowering/placement.hpp"
#include "model/pipeline_layout.hpp"
#include "program/kernel.hpp"

namespace rankcast::graph {

struct RankLayout {
  RankLayout(const Scenario& scenario, const Placement& placement);

  Count batch;   // sequences in a pass
  Count length;  // of each, on this rank
  Count first_position;
  Count tp, tp_index, ep, ep_index, expert_tp_index;
  PipelineLayout pipeline;
  Count pipeline_rank;
  bool sequence_parallel;
  bool vocabulary_parallel;
  kernel::VocabularySlice vocabulary;

  [[nodiscard]] Count tokens() const { return batch * length; }
  /// Rows of the residual stream.
  [[nodiscard]] Count stream_rows() const { return sequence_parallel ? ceil_div(tokens(), tp) : tokens(); }
  /// A tensor-parallel rank's share of heads or columns; at least one.
  [[nodiscard]] Count share(Count whole) const { return ceil_div(whole, tp); }

  [[nodiscard]] const VirtualStage& stage(Count chunk) const { return pipeline.at({pipeline_rank, chunk}); }
};

}  // namespace rankcast::graph
