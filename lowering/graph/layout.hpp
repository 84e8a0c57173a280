// One rank's share of the batch and of the model.
#pragma once

#include <utility>

#include "lowering/placement.hpp"
#include "model/scenario.hpp"
#include "program/kernel.hpp"

namespace rankcast::graph {

struct RankLayout {
  RankLayout(const Scenario& scenario, const Placement& placement);

  Count batch;   // sequences in a pass
  Count length;  // of each, on this rank
  Count first_position;
  Count tp, tp_index, ep, ep_index;
  Count stage, stages, chunks, layers;
  bool sequence_parallel;
  bool vocabulary_parallel;
  kernel::VocabularySlice vocabulary;

  [[nodiscard]] Count tokens() const { return batch * length; }
  /// Rows of the residual stream.
  [[nodiscard]] Count stream_rows() const { return sequence_parallel ? ceil_div(tokens(), tp) : tokens(); }
  /// A tensor-parallel rank's share of heads or columns; at least one.
  [[nodiscard]] Count share(Count whole) const { return ceil_div(whole, tp); }

  [[nodiscard]] bool begins_model(Count chunk) const { return stage == 0 && chunk == 0; }
  [[nodiscard]] bool ends_model(Count chunk) const { return stage == stages - 1 && chunk == chunks - 1; }
  /// From the first to before the second. Layers left over go to the middle, as the ends have other work.
  [[nodiscard]] std::pair<Count, Count> layers_of(Count chunk) const;
};

}  // namespace rankcast::graph
