#include "lowering/graph/parameters.hpp"

#include <cmath>
#include <cstdint>
#include <utility>

namespace rankcast::graph {
namespace {

/// A rank's shard of one parameter.
struct Shard {
  TensorSlice slice;
  Count values = 0;  // 0: it has none
  Count rows = 0;
  bool sharded = false, partial = false, expert = false, quantisable = false;
};

/// Cuts every parameter as tensor and expert parallelism do.
class Sharder {
 public:
  Sharder(const Architecture& model, const CodeStyle& style, const RankLayout& layout)
      : model_(model), style_(style), layout_(layout) {
    for (const Parameter& parameter : model.parameters) {
      const Count whole = parameter.elements();
      // Under sequence parallelism, what is not split sees only a part of the tokens.
      shards_.push_back({{whole, 0, whole, whole}, whole, parameter.shape.front(), false, layout.sequence_parallel});
    }
  }

  std::vector<Shard> cut_all() && {
    cut_vocabulary(model_.tokens.weight, model_.hidden);
    cut_vocabulary(model_.head.weight, model_.hidden);
    cut_vocabulary(model_.head.bias, 1);
    set_partial({model_.positions.weight, model_.embedding_norm.weight, model_.embedding_norm.bias}, false);
    for (const Block& block : model_.blocks) {
      cut_attention(block.attention);
      if (block.mlp) cut_mlp(*block.mlp);
      if (block.moe) cut_moe(*block.moe);
    }
    return std::move(shards_);
  }

 private:
  /// Of a parameter seen as [outer, extent, inner], this rank keeps `kept` of the middle axis.
  void cut(ParameterId id, Count extent, Count inner, Count kept, bool along_rows) {
    if (id == kNone || layout_.tp == 1) return;
    Shard& shard = shards_[id];
    shard.slice = {shard.slice.whole, shard.slice.first + layout_.tp_index * kept * inner, kept * inner,
                   extent * inner};
    shard.values = shard.values / extent * kept;
    if (along_rows) shard.rows = shard.rows / extent * kept;
    shard.sharded = true;
    shard.partial = false;
  }

  void set_partial(std::initializer_list<ParameterId> ids, bool partial) {
    for (const ParameterId id : ids) {
      if (id != kNone) shards_[id].partial = partial && layout_.tp > 1;
    }
  }

  void cut_vocabulary(ParameterId id, Count inner) {
    if (id == kNone) return;
    const kernel::VocabularySlice& vocabulary = layout_.vocabulary;
    const Count values = vocabulary.width * inner;
    shards_[id] = {{model_.vocab * inner, vocabulary.first_token * inner, values, values},
                   values,
                   vocabulary.width,
                   layout_.vocabulary_parallel};
  }

  void allow_quantising(const Linear& linear) {
    if (linear) shards_[linear.weight].quantisable = true;
  }

  /// Column-parallel. Its output is `parts` equal runs, of each of which this rank computes `kept`.
  void cut_outputs(const Linear& linear, Count kept, Count parts = 1) {
    if (!linear) return;
    const Count extent = linear.out / parts;
    cut(linear.weight, extent, linear.transposed ? 1 : linear.in, kept, !linear.transposed);
    cut(linear.bias, extent, 1, kept, true);
    if (linear.lora_b != kNone) cut(linear.lora_b, extent, model_.parameters[linear.lora_b].shape.back(), kept, true);
    set_partial({linear.lora_a}, true);
    allow_quantising(linear);
  }

  /// Row-parallel.
  void cut_inputs(const Linear& linear, Count kept) {
    cut(linear.weight, linear.in, linear.transposed ? linear.out : 1, kept, linear.transposed);
    cut(linear.lora_a, linear.in, 1, kept, false);
    set_partial({linear.lora_b}, true);
    allow_quantising(linear);
  }

  void fuse(const Linear& first, const Linear& other) {
    if (!fused_with(style_, first, other)) return;
    for (const auto& [into, from] : {std::pair(first.weight, other.weight), std::pair(first.bias, other.bias)}) {
      if (from == kNone) continue;
      shards_[into].values += std::exchange(shards_[from].values, 0);
      shards_[into].rows += shards_[from].rows;
    }
  }

  void cut_head_norm(const Norm& norm, Count head_dim, Count kept_heads) {
    if (!norm) return;
    set_partial({norm.weight, norm.bias}, true);
    if (norm.width == head_dim) return;
    for (const ParameterId id : {norm.weight, norm.bias}) cut(id, norm.width, 1, kept_heads * head_dim, true);
  }

  void cut_attention(const Attention& attention) {
    const Count heads = layout_.share(attention.heads);
    const Count kv_heads = layout_.share(attention.kv_heads);
    const Count query = heads * attention.qk_dim;
    const Count key = kv_heads * attention.qk_dim;
    const Count value = kv_heads * attention.value_dim;
    cut_outputs(attention.query, query);
    cut_outputs(attention.key, key);
    cut_outputs(attention.value, value);
    fuse(attention.query, attention.key);
    fuse(attention.query, attention.value);
    if (attention.heads == attention.kv_heads) {
      cut_outputs(attention.qkv, query, 3);
    } else {
      cut_outputs(attention.qkv, query + key + value);
    }
    if (const auto& latent = attention.latent) {
      cut_outputs(latent->query_up, query);
      cut_outputs(latent->kv_up, latent->kv_up.out / attention.heads * heads);
      allow_quantising(latent->query_down);
      allow_quantising(latent->kv_down);
    }
    cut_head_norm(attention.query_norm, attention.qk_dim, heads);
    cut_head_norm(attention.key_norm, attention.qk_dim, kv_heads);
    cut(attention.sinks, attention.heads, 1, heads, true);
    cut_inputs(attention.output, heads * attention.value_dim);
  }

  void cut_mlp(const Mlp& mlp) {
    const Count width = layout_.share(mlp.width);
    cut_outputs(mlp.gate, width);
    cut_outputs(mlp.up, width);
    fuse(mlp.gate, mlp.up);
    cut_outputs(mlp.gate_up, width, 2);
    cut_inputs(mlp.down, width);
  }

  void cut_stacked(const Moe& moe, const StackedExperts& stacked) {
    for (const ParameterId id : {stacked.gate_up, stacked.down, stacked.gate_up_bias, stacked.down_bias}) {
      if (id == kNone) continue;
      Shard& shard = shards_[id];
      shard.values /= layout_.ep;
      shard.rows /= layout_.ep;
      shard.slice.first = layout_.ep_index * shard.values;
      shard.expert = layout_.ep > 1;
    }
    const Count width = layout_.share(moe.width);
    cut(stacked.gate_up, moe.width, stacked.transposed ? 1 : model_.hidden, width, false);
    cut(stacked.gate_up_bias, moe.width, 1, width, false);
    cut(stacked.down, moe.width, stacked.transposed ? model_.hidden : 1, width, false);
    set_partial({moe.router.weight, moe.router.bias, stacked.down_bias}, true);
  }

  /// DeepSpeed's experts are whole on every tensor-parallel rank.
  void keep_expert(const Mlp& expert, bool local) {
    for (const Linear* linear : {&expert.gate, &expert.up, &expert.gate_up, &expert.down}) {
      allow_quantising(*linear);
      for (const ParameterId id : {linear->weight, linear->bias, linear->lora_a, linear->lora_b}) {
        if (id == kNone) continue;
        shards_[id].expert = true;
        if (!local) shards_[id].values = 0;
      }
    }
    fuse(expert.gate, expert.up);
  }

  void cut_moe(const Moe& moe) {
    if (moe.stacked) cut_stacked(moe, *moe.stacked);
    for (Count expert = 0; expert < std::ssize(moe.separate); ++expert) {
      keep_expert(moe.separate[expert], expert / (moe.experts / layout_.ep) == layout_.ep_index);
    }
    if (moe.shared) cut_mlp(*moe.shared);
  }

  const Architecture& model_;
  const CodeStyle& style_;
  const RankLayout& layout_;
  std::vector<Shard> shards_;
};

/// bitsandbytes: int8 with an fp32 scale for each row, or 4 bits with a byte for each block of 64 and an fp32 scale for
/// each 256 of those.
Bytes quantised_bytes(const Shard& shard, int bits) {
  if (bits == 8) return shard.values + shard.rows * size_of(DType::fp32);
  const Count blocks = ceil_div(shard.values, 64);
  return ceil_div(shard.values, 2) + blocks + ceil_div(blocks, 256) * size_of(DType::fp32);
}

/// PEFT widens its adapters, and mixed-precision wrappers narrow them again. Under autocast a frozen base is loaded in
/// 16 bits, but PEFT also widens what it does not quantise of a quantised one.
DType dtype_of(const Scenario& scenario, const CodeStyle& style, const Parameter& parameter) {
  const bool adapter = parameter.role == ParameterRole::adapter_in || parameter.role == ParameterRole::adapter_out;
  const bool fsdp = scenario.framework == Framework::fsdp1 || scenario.framework == Framework::fsdp2;
  const bool uncast = scenario.framework == Framework::ddp || (fsdp && scenario.precision == Precision::bf16_pure);
  if (adapter && uncast) return DType::fp32;
  return style.autocast && (parameter.trainable || scenario.base_bits < 16) ? DType::fp32 : style.dtype;
}

kernel::InitWeights initial_values(const Architecture& model, ParameterId id, const TensorSlice& slice) {
  const Parameter& parameter = model.parameters[id];
  switch (parameter.role) {
    case ParameterRole::norm_scale:
      return {id, slice, 1, 0};
    case ParameterRole::bias:
    case ParameterRole::adapter_out:
      return {id, slice, 0, 0};
    case ParameterRole::adapter_in:  // the variance of PEFT's Kaiming-uniform draw
      return {id, slice, 0, 1 / std::sqrt(3 * static_cast<float>(parameter.shape.back()))};
    default:
      return {id, slice, 0, static_cast<float>(model.init_stddev)};
  }
}

LocalParameter localize(const Scenario& scenario, const CodeStyle& style, ParameterId id, const Shard& shard) {
  const Parameter& parameter = scenario.model->parameters[id];
  const bool quantised = shard.quantisable && !parameter.trainable && scenario.base_bits < 16;
  const Count elements = quantised ? quantised_bytes(shard, scenario.base_bits) : shard.values;
  return {.source = id,
          .module = parameter.module,
          .elements = elements,
          .rows = quantised ? elements : shard.rows,
          .dtype = quantised ? DType::uint8 : dtype_of(scenario, style, parameter),
          .init = initial_values(*scenario.model, id, shard.slice),
          .trainable = parameter.trainable,
          .decayed = parameter.role != ParameterRole::bias && parameter.role != ParameterRole::norm_scale,
          .expert = shard.expert,
          .tensor_sharded = shard.sharded,
          .tensor_partial = shard.partial && parameter.trainable};
}

/// Which block, and which of this rank's chunks, each module belongs to; kNone where none.
struct ModulePlace {
  std::int32_t layer = kNone, chunk = kNone;
};

std::vector<ModulePlace> place_modules(const Architecture& model, const RankLayout& layout) {
  std::vector<ModulePlace> places(model.modules.size(), {kNone, layout.stage == 0 ? 0 : kNone});
  for (std::int32_t layer = 0; layer < layout.layers; ++layer) places[model.blocks[layer].module] = {layer, kNone};
  for (std::int32_t chunk = 0; chunk < layout.chunks; ++chunk) {
    const auto [first, end] = layout.layers_of(chunk);
    for (Count layer = first; layer < end; ++layer) places[model.blocks[layer].module].chunk = chunk;
  }
  const auto last_chunk = static_cast<std::int32_t>(layout.chunks - 1);
  for (const ModuleId module : {model.final_norm.module, model.head.module}) {
    if (module != kNone) places[module].chunk = layout.ends_model(last_chunk) ? last_chunk : kNone;
  }
  for (std::size_t module = 1; module < places.size(); ++module) {
    const ModuleId parent = model.modules[module].parent;
    if (places[parent].layer != kNone || parent == model.head.module) places[module] = places[parent];
  }
  return places;
}

void hold_parameter(RankParameters& held, const LocalParameter& parameter, Count values) {
  const auto local = static_cast<LocalId>(held.parameters.size());
  held.holdings[parameter.source] = {local, values};
  held.module_weights[parameter.module].push_back(local);
  held.parameters.push_back(parameter);
}

/// The head reads the embedding's own weight, or on the last stage of a pipeline a copy.
void tie_head(RankParameters& held, const Scenario& scenario, const CodeStyle& style, const RankLayout& layout,
              const Shard& shard) {
  const Linear& head = scenario.model->head;
  if (layout.stage == layout.stages - 1 && layout.stages > 1) {
    LocalParameter copy = localize(scenario, style, head.weight, shard);
    copy.module = head.module;
    copy.chunk = static_cast<std::int32_t>(layout.chunks - 1);
    hold_parameter(held, copy, shard.values);
  }
  const LocalId local = held.holdings[head.weight].local;
  if (local == kNone) return;
  held.parameters[local].tied_across_stages = layout.stages > 1;
  if (layout.stages == 1) held.module_weights[head.module].insert(held.module_weights[head.module].begin(), local);
}

void add_reference_model(RankParameters& held, const CodeStyle& style) {
  const auto module_count = static_cast<ModuleId>(held.modules->size());
  const auto layer_count = static_cast<std::int32_t>(held.layers.size());
  held.first_reference = static_cast<LocalId>(held.parameters.size());

  auto modules = std::make_shared<std::vector<Module>>(*held.modules);
  for (ModuleId id = 0; id < module_count; ++id) {
    const Module& module = (*held.modules)[id];
    modules->push_back(id == kRootModule ? Module{"reference", module.type}
                                         : Module{module.name, module.type, module.parent + module_count});
    std::vector<LocalId> weights = held.module_weights[id];
    for (LocalId& local : weights) local += held.first_reference;
    held.module_weights.push_back(std::move(weights));
  }
  held.modules = std::move(modules);
  for (std::int32_t layer = 0; layer < layer_count; ++layer) held.layers.push_back(held.layers[layer] + module_count);
  for (LocalId local = 0; local < held.first_reference; ++local) {
    LocalParameter copy = held.parameters[local];
    copy.module += module_count;
    if (copy.layer != kNone) copy.layer += layer_count;
    copy.dtype = style.dtype;
    copy.trainable = copy.tensor_partial = copy.tied_across_stages = false;
    copy.reference = true;
    held.parameters.push_back(copy);
  }
}

}  // namespace

bool fused_with(const CodeStyle& style, const Linear& first, const Linear& other) {
  return style.megatron && first && other && first.lora_a == kNone && other.lora_a == kNone &&
         (first.bias == kNone) == (other.bias == kNone);
}

DType stream_dtype(const Scenario& scenario, const CodeStyle& style) {
  return dtype_of(scenario, style, scenario.model->parameters[scenario.model->tokens.weight]);
}

RankParameters place_parameters(const Scenario& scenario, const CodeStyle& style, const RankLayout& layout) {
  const Architecture& model = *scenario.model;
  const std::vector<Shard> shards = Sharder(model, style, layout).cut_all();
  const std::vector<ModulePlace> places = place_modules(model, layout);

  RankParameters held{.modules = {scenario.model, &model.modules}};
  held.module_weights.resize(model.modules.size());
  held.holdings.resize(model.parameters.size());
  for (const Block& block : model.blocks) held.layers.push_back(block.module);
  for (ParameterId id = 0; id < std::ssize(model.parameters); ++id) {
    const ModulePlace& place = places[model.parameters[id].module];
    if (place.chunk == kNone || shards[id].values == 0) continue;
    LocalParameter parameter = localize(scenario, style, id, shards[id]);
    parameter.chunk = place.chunk;
    parameter.layer = place.layer;
    hold_parameter(held, parameter, shards[id].values);
  }
  if (model.tied()) tie_head(held, scenario, style, layout, shards[model.head.weight]);
  // With adapters, the model itself is its reference once they are switched off.
  if (scenario.objective == Objective::dpo && scenario.lora_rank == 0) add_reference_model(held, style);
  return held;
}

}  // namespace rankcast::graph
