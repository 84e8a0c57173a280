#include "lowering/graph/shards.hpp"

#include <algorithm>
#include <ranges>
#include <utility>

#include "lowering/graph/parameters.hpp"
#include "model/layers/tower.hpp"

namespace rankcast::graph {
namespace {

/// Along the first axis that is longer than one.
void cut_evenly(Sharder& s, std::initializer_list<ParameterId> ids) {
  for (const ParameterId id : ids) {
    if (id == kNone) continue;
    const Count whole = s.model.parameters[id].elements(), rows = s.model.parameters[id].shape.front();
    const Count extent = rows > 1 ? rows : whole;
    s.cut(id, extent, whole / extent, s.layout.share(extent), rows > 1);
  }
}

/// One whose scales all heads share stays whole.
void cut_head_norm(Sharder& s, const Norm& norm, Count head_dim) {
  s.set_partial({norm.weight, norm.bias}, true);
  if (norm.weight != kNone && s.model.parameters[norm.weight].elements() != head_dim)
    cut_evenly(s, {norm.weight, norm.bias});
}

void cut_layer(Sharder& s, const Attention& attention) {
  const Count heads = s.layout.share(attention.heads);
  const Count kv_heads = s.layout.share(attention.kv_heads);
  const Count query = heads * attention.qk_dim;
  const Count key = kv_heads * attention.qk_dim;
  const Count value = kv_heads * attention.value_dim;
  s.cut_outputs(attention.query, attention.gated ? 2 * query : query);
  s.cut_outputs(attention.key, key);
  s.cut_outputs(attention.value, value);
  s.fuse(attention.query, attention.key);
  s.fuse(attention.query, attention.value);
  if (attention.heads == attention.kv_heads) {
    s.cut_outputs(attention.qkv, query, 3);
  } else {
    s.cut_outputs(attention.qkv, query + key + value);
  }
  if (const auto& latent = attention.latent) {
    s.cut_outputs(latent->query_up, query);
    s.cut_outputs(latent->kv_up, latent->kv_up.out / attention.heads * heads);
    s.allow_quantising(latent->query_down);
    s.allow_quantising(latent->kv_down);
  }
  s.cut_outputs(attention.gate, s.layout.share(attention.gate.out));
  cut_head_norm(s, attention.query_norm, attention.qk_dim);
  cut_head_norm(s, attention.key_norm, attention.qk_dim);
  s.cut(attention.sinks, attention.heads, 1, heads, true);
  s.cut_inputs(attention.output, heads * attention.value_dim);
}

/// Every rank runs these on all tokens.
void keep_whole(Sharder& s, std::initializer_list<const Linear*> linears) {
  for (const Linear* linear : linears) {
    s.allow_quantising(*linear);
    s.set_partial({linear->weight, linear->bias, linear->lora_a, linear->lora_b}, false);
  }
}

/// It has no cut (megatron/core/transformer/transformer_config.py asks for tp 1).
void cut_layer(Sharder& s, const CompressedAttention& attention) {
  keep_whole(s, {&attention.query_down, &attention.core.query, &attention.core.key, &attention.core.output,
                 &attention.compressor.values, &attention.compressor.gate});
}

/// megatron/core/ssm/gated_delta_net: by heads, with one matmul for all projections.
void cut_layer(Sharder& s, const DeltaNet& net) {
  keep_whole(s, {&net.decay_up, &net.gate_up, &net.output});
  for (const Linear& projection : net.projections) keep_whole(s, {&projection});
  for (const Linear* down : {&net.decay_down, &net.gate_down}) s.allow_quantising(*down);
  if (!s.code.splits_mixers) return keep_whole(s, {&net.decay_down, &net.gate_down});
  for (const Linear& projection : net.projections) s.cut_outputs(projection, s.layout.share(projection.out));
  if (std::ranges::all_of(net.projections, [](const Linear& each) { return each.lora_a == kNone; })) {
    for (const Linear& projection : net.projections | std::views::drop(1)) s.fuse(net.projections.front(), projection);
  }
  for (const Linear* up : {&net.decay_up, &net.gate_up}) s.cut_outputs(*up, s.layout.share(up->out));
  cut_evenly(s, {net.convolution.weight, net.decay_bias, net.decay_rate});
  s.set_partial({net.norm.weight}, true);
  s.cut_inputs(net.output, s.layout.share(net.output.in));
}

/// megatron/core/ssm/mamba_mixer.py: by groups of heads.
void cut_layer(Sharder& s, const Mamba2& mamba) {
  if (!s.code.splits_mixers) return keep_whole(s, {&mamba.input, &mamba.output});
  s.cut_outputs(mamba.input, s.layout.share(mamba.input.out));
  cut_evenly(s, {mamba.convolution.weight, mamba.convolution.bias, mamba.step_bias, mamba.decay_rate, mamba.skip,
                 mamba.norm.weight});
  s.cut_inputs(mamba.output, s.layout.share(mamba.output.in));
}

void cut_layer(Sharder& s, const Mamba& mamba) {
  keep_whole(s, {&mamba.input, &mamba.selection, &mamba.step, &mamba.output});
}
void cut_layer(Sharder& s, const ShortConvolution& mixer) { keep_whole(s, {&mixer.input, &mixer.output}); }

void cut_layer(Sharder& s, const PerLayerInput& input) {
  s.allow_quantising(input.gate);
  s.allow_quantising(input.projection);
}

void cut_layer(Sharder& s, const NgramEmbedding& ngrams) { keep_whole(s, {&ngrams.key, &ngrams.value}); }
void cut_layer(Sharder& s, const Mlp& mlp) { s.cut_mlp(mlp); }
void cut_layer(Sharder& s, const Moe& moe) { cut_moe(s, moe); }

void cut_block(Sharder& s, const Block& block) {
  for (const Sublayer& sublayer : block.sublayers)
    std::visit([&s](const auto& layer) { cut_layer(s, layer); }, sublayer.layer);
}

}  // namespace

Sharder::Sharder(const Scenario& job, const Implementation& implementation, const RankLayout& rank_layout)
    : scenario(job), model(*job.model), code(implementation), layout(rank_layout) {
  for (const Parameter& parameter : model.parameters) {
    const Count whole = parameter.elements();
    // Under sequence parallelism, what is not split sees only a part of the tokens.
    shards.push_back({{whole, 0, whole, whole}, whole, parameter.shape.front(), false, layout.sequence_parallel});
  }
}

void Sharder::cut_model() {
  cut_vocabulary(model.tokens.weight, model.head.in);
  if (model.head.out == model.vocab) {  // a reward model's head stays whole
    cut_vocabulary(model.head.weight, model.head.in);
    cut_vocabulary(model.head.bias, 1);
  }
  set_partial({model.positions.weight, model.embedding_norm.weight, model.embedding_norm.bias, model.project_in.weight,
               model.per_layer.table.weight},
              false);
  for (const Block& block : model.blocks) cut_block(*this, block);
  for (const Predictor& predictor : model.predictors) {
    cut_outputs(predictor.projection, layout.share(model.hidden));
    cut_block(*this, predictor.block);
  }
  if (const Tower* tower = vision_tower(model)) {  // it stays whole
    for (const Block& block : tower->blocks) {
      const Mlp& mlp = std::get<Mlp>(block.sublayers.back().layer);
      fuse(mlp.gate, mlp.up);
    }
    for (const auto& step : tower->projector) {
      if (const Mlp* mlp = std::get_if<Mlp>(&step)) fuse(mlp->gate, mlp->up);
    }
  }
}

void Sharder::cut(ParameterId id, Count extent, Count inner, Count kept, bool along_rows) {
  if (id == kNone || layout.tp == 1) return;
  Shard& shard = shards[id];
  shard.slice = {shard.slice.whole, shard.slice.first + layout.tp_index * kept * inner, kept * inner, extent * inner};
  shard.values = shard.values / extent * kept;
  if (along_rows) shard.rows = shard.rows / extent * kept;
  shard.sharded = true;
  shard.partial = false;
}

void Sharder::set_partial(std::initializer_list<ParameterId> ids, bool partial) {
  for (const ParameterId id : ids) {
    if (id != kNone) shards[id].partial = partial && layout.tp > 1;
  }
}

void Sharder::allow_quantising(const Linear& linear) {
  if (linear) shards[linear.weight].quantisable = true;
}

void Sharder::cut_outputs(const Linear& linear, Count kept, Count parts) {
  if (!linear) return;
  const Count extent = linear.out / parts;
  cut(linear.weight, extent, linear.transposed ? 1 : linear.in, kept, !linear.transposed);
  cut(linear.bias, extent, 1, kept, true);
  if (linear.lora_b != kNone) cut(linear.lora_b, extent, model.parameters[linear.lora_b].shape.back(), kept, true);
  set_partial({linear.lora_a}, true);
  allow_quantising(linear);
}

void Sharder::cut_inputs(const Linear& linear, Count kept) {
  cut(linear.weight, linear.in, linear.transposed ? linear.out : 1, kept, linear.transposed);
  cut(linear.lora_a, linear.in, 1, kept, false);
  set_partial({linear.lora_b}, true);
  allow_quantising(linear);
}

void Sharder::fuse(const Linear& first, const Linear& other) {
  if (!fused_with(code, first, other)) return;
  for (const auto& [into, from] : {std::pair(first.weight, other.weight), std::pair(first.bias, other.bias)}) {
    if (from == kNone) continue;
    shards[into].values += std::exchange(shards[from].values, 0);
    shards[into].rows += shards[from].rows;
  }
}

void Sharder::cut_vocabulary(ParameterId id, Count inner) {
  if (id == kNone) return;
  const kernel::VocabularySlice& vocabulary = layout.vocabulary;
  const Count values = vocabulary.width * inner;
  shards[id] = {{model.vocab * inner, vocabulary.first_token * inner, values, values},
                values,
                vocabulary.width,
                layout.vocabulary_parallel};
}

void Sharder::cut_mlp(const Mlp& mlp) {
  const Count width = layout.share(mlp.width);
  cut_outputs(mlp.gate, width);
  cut_outputs(mlp.up, width);
  fuse(mlp.gate, mlp.up);
  cut_outputs(mlp.gate_up, width, 2);
  cut_inputs(mlp.down, width);
}

bool fused_with(const Implementation& code, const Linear& first, const Linear& other) {
  return code.fuses_projections && first && other && first.lora_a == kNone && other.lora_a == kNone &&
         (first.bias == kNone) == (other.bias == kNone);
}

std::vector<Shard> shard_parameters(const Scenario& scenario, const Implementation& code, const RankLayout& layout) {
  Sharder sharder(scenario, code, layout);
  sharder.cut_model();
  return std::move(sharder.shards);
}

}  // namespace rankcast::graph
