// How the expert mesh cuts a mixture of experts: a rank has a run of the experts, and a share of the width of each.
#include "lowering/graph/shards.hpp"

namespace rankcast::graph {
namespace {

/// Of a parameter seen as [outer, width, inner], this rank keeps its share of the middle axis.
void cut_width(Sharder& sharder, ParameterId id, Count width, Count inner) {
  const Count shards = sharder.scenario.expert_tp;
  if (id == kNone || shards == 1) return;
  const Count kept = ceil_div(width, shards);
  Shard& shard = sharder.shards[id];
  shard.slice = {shard.slice.whole, shard.slice.first + sharder.layout.expert_tp_index * kept * inner, kept * inner,
                 width * inner};
  shard.values = shard.values / width * kept;
}

void cut_stacked(Sharder& sharder, const Moe& moe, const StackedExperts& stacked) {
  const RankLayout& layout = sharder.layout;
  const Count shards = sharder.scenario.expert_tp;
  for (const ParameterId id : {stacked.gate_up, stacked.down, stacked.gate_up_bias, stacked.down_bias}) {
    if (id == kNone) continue;
    Shard& shard = sharder.shards[id];
    shard.values /= layout.ep;
    shard.rows /= layout.ep;
    shard.slice.first = layout.ep_index * shard.values;
    shard.expert = layout.ep > 1 || shards != layout.tp;
    // A tensor-parallel rank that has the same values is a replica, and counts as such in the gradient norm.
    shard.partial = id == stacked.down_bias && shards > 1 && layout.tp > 1;
    shard.sharded = layout.tp > 1 && !shard.partial;
  }
  cut_width(sharder, stacked.gate_up, moe.width, stacked.transposed ? 1 : moe.token_width);
  cut_width(sharder, stacked.gate_up_bias, moe.width, 1);
  cut_width(sharder, stacked.down, moe.width, stacked.transposed ? moe.token_width : 1);
  // These see either a part of the tokens or a part of the experts' output.
  for (const Linear* linear : {&moe.router, &moe.latent_down, &moe.latent_up})
    sharder.set_partial({linear->weight, linear->bias}, true);
}

/// DeepSpeed's experts are whole on every tensor-parallel rank.
void keep_expert(Sharder& sharder, const Mlp& expert, bool local) {
  for (const Linear* linear : {&expert.gate, &expert.up, &expert.gate_up, &expert.down}) {
    sharder.allow_quantising(*linear);
    for (const ParameterId id : {linear->weight, linear->bias, linear->lora_a, linear->lora_b}) {
      if (id == kNone) continue;
      sharder.shards[id].expert = true;
      if (!local) sharder.shards[id].values = 0;
    }
  }
  sharder.fuse(expert.gate, expert.up);
}

}  // namespace

void cut_moe(Sharder& sharder, const Moe& moe) {
  if (moe.stacked) cut_stacked(sharder, moe, *moe.stacked);
  for (Count expert = 0; expert < std::ssize(moe.separate); ++expert) {
    keep_expert(sharder, moe.separate[expert], expert / (moe.experts / sharder.layout.ep) == sharder.layout.ep_index);
  }
  if (moe.shared) sharder.cut_mlp(*moe.shared);
}

}  // namespace rankcast::graph
