// How tensor and expert parallelism cut parameters.
#pragma once

#include <initializer_list>
#include <vector>

#include "lowering/graph/layout.hpp"
#include "lowering/graph/model_graph.hpp"
#include "model/specs/implementation.hpp"
#include "model/specs/precision.hpp"

namespace rankcast::graph {

/// A rank's shard of one parameter.
struct Shard {
  TensorSlice slice;
  Count values = 0;  // 0: it has none
  Count rows = 0;
  bool sharded = false, partial = false, expert = false, quantisable = false;
};

class Sharder {
 public:
  const Scenario& scenario;
  const Architecture& model;
  const Implementation& code;
  const RankLayout& layout;
  std::vector<Shard> shards;  // by ParameterId; whole until they are cut

  Sharder(const Scenario& job, const Implementation& implementation, const RankLayout& rank_layout);
  void cut_model();

  /// Of a parameter seen as [outer, extent, inner], this rank keeps `kept` of the middle axis.
  void cut(ParameterId id, Count extent, Count inner, Count kept, bool along_rows);
  void set_partial(std::initializer_list<ParameterId> ids, bool partial);
  void allow_quantising(const Linear& linear);
  /// Column-parallel. Its output is `parts` equal runs, of each of which this rank computes `kept`.
  void cut_outputs(const Linear& linear, Count kept, Count parts = 1);
  /// Row-parallel.
  void cut_inputs(const Linear& linear, Count kept);
  void fuse(const Linear& first, const Linear& other);
  void cut_mlp(const Mlp& mlp);

 private:
  void cut_vocabulary(ParameterId id, Count inner);
};

void cut_moe(Sharder& sharder, const Moe& moe);

std::vector<Shard> shard_parameters(const Scenario& scenario, const Implementation& code, const RankLayout& layout);
LocalParameter localize(const Scenario& scenario, const PrecisionPolicy& types, ParameterId id, const Shard& shard);

}  // namespace rankcast::graph
