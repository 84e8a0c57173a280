// How expert and tensor parallelism cut a mixture of experts.
#include "lowering/graph/shards.hpp"

namespace rankcast::graph {
namespace {

void cut_stacked(Sharder& sharder, const Moe& moe, const StackedExperts& stacked) {
  for (const ParameterId id : {stacked.gate_up, stacked.down, stacked.gate_up_bias, stacked.down_bias}) {
    if (id == kNone) continue;
    Shard& shard = sharder.shards[id];
    shard.values /= sharder.layout.ep;
    shard.rows /= sharder.layout.ep;
    shard.slice.first = sharder.layout.ep_index * shard.values;
    shard.expert = sharder.layout.ep > 1;
  }
  const Count width = sharder.layout.share(moe.width);
  sharder.cut(stacked.gate_up, moe.width, stacked.transposed ? 1 : sharder.model.hidden, width, false);
  sharder.cut(stacked.gate_up_bias, moe.width, 1, width, false);
  sharder.cut(stacked.down, moe.width, stacked.transposed ? sharder.model.hidden : 1, width, false);
  sharder.set_partial({moe.router.weight, moe.router.bias, stacked.down_bias}, true);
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
