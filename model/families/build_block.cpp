// Registers a block's parts in the order of the family's list, and then arranges them in the order in which they run.
#include <algorithm>
#include <optional>
#include <utility>

#include "model/families/dimensions.hpp"
#include "model/families/part_builder.hpp"
#include "model/scenario.hpp"

namespace rankcast {
namespace {

constexpr Count kMaxStreams = 64;

class BlockBuilder {
 public:
  BlockBuilder(const PartBuilder& parts, ModuleId module, Count layer, const MoeSettings& settings)
      : b_(parts), module_(module), layer_(layer), settings_(settings), type_(layer_type(parts.config, layer)) {}

  Block build() {
    for (const auto& entry : b_.family.block) {
      if (b_.config.holds(entry.present)) add(entry.part, entry.name);
    }
    Block block{.module = module_, .residual_dropout = b_.config.real_or("resid_pdrop", 0, 0.99)};
    if (type_ == "linear_attention" && !mixer_) refuse_layer_type(b_.config, type_);
    add_pair(block, mixer_, attention_, mixing_);
    // A block of one sublayer has one norm, whatever its kind (Nemotron-H).
    add_pair(block, mlp_, experts_, block.sublayers.empty() ? mixing_ : feeding_);
    if (block.sublayers.empty()) refuse_layer_type(b_.config, type_);
    if (b_.config.holds(b_.family.parallel)) block.sublayers.back().beside = true;
    if (ngrams_) block.sublayers.insert(block.sublayers.begin(), Sublayer{.layer = *ngrams_});
    if (per_layer_.gate) block.sublayers.push_back({.layer = per_layer_, .after = after_per_layer_});
    return block;
  }

 private:
  /// What surrounds the token mixer, or the feed-forward layer.
  struct Wrapping {
    Norm before, after;
    Norm after_first, before_second, after_second;  // where two stand side by side
    HyperConnection streams;
    ParameterId scale = kNone;
  };

  void add(BlockPart part, std::string_view name) {
    using enum BlockPart;
    const auto add_norm = [&](Norm& norm) { norm = b_.norm(module_, name, b_.hidden); };
    const bool feeds_only = type_ == "mlp" || type_ == "moe";
    switch (part) {
      case attention:
        if (!feeds_only && type_ != "linear_attention") attention_ = build_attention(b_, module_, name, layer_);
        return;
      case mixer:
        if (type_ == "linear_attention" || type_ == "hybrid") mixer_ = build_mixer(b_, module_, name);
        return;
      case sole_mlp:
        if (feeds_only) mlp_ = feed_forward(name, type_ == "moe");
        return;
      case mlp:
      case dense_mlp:
        mlp_ = feed_forward(name, part == mlp && layer_has_experts(b_.config, layer_));
        return;
      case added_experts:
        if (layer_has_experts(b_.config, layer_)) experts_ = build_moe(b_, module_, name);
        return;
      case before_attention:
        return add_norm(mixing_.before);
      case after_attention:
        return add_norm(mixing_.after);
      case before_mlp:
        return add_norm(feeding_.before);
      case after_mlp:
        return add_norm(feeding_.after);
      case after_dense_mlp:
        return add_norm(feeding_.after_first);
      case before_experts:
        return add_norm(feeding_.before_second);
      case after_experts:
        return add_norm(feeding_.after_second);
      case attention_streams:
      case mlp_streams:
        (part == mlp_streams ? feeding_ : mixing_).streams = build_hyper_connection(b_, module_, name, false);
        return;
      case attention_scale:
      case mlp_scale:
        (part == mlp_scale ? feeding_ : mixing_).scale =
            b_.parameter(module_, name, {b_.hidden}, ParameterRole::norm_scale);
        return;
      case per_layer_input:
        return add_per_layer_input();
      case ngram_embedding:
        return add_ngram_embedding(name);
    }
  }

  [[nodiscard]] Layer feed_forward(std::string_view name, bool sparse) const {
    if (sparse) return build_moe(b_, module_, name);
    if (settings_.num_experts > 0 && (layer_ + 1) % settings_.every == 0)
      return build_deepspeed_moe(b_, module_, name.empty() ? "mlp" : name, settings_);
    return build_mlp(b_, module_, name, dense_width(b_.config));
  }

  void add_per_layer_input() {
    const Count width = b_.config.size_or("hidden_size_per_layer_input", 0);
    if (width == 0) return;
    per_layer_.activation = activation_of(b_.config).function;
    per_layer_.gate = b_.linear(module_, "per_layer_input_gate", b_.hidden, width);
    per_layer_.projection = b_.linear(module_, "per_layer_projection", width, b_.hidden);
    after_per_layer_ = b_.norm(module_, "post_per_layer_input_norm", b_.hidden);
  }

  void add_ngram_embedding(std::string_view name) {
    const Value& layers = b_.config.at("ple_layer_ids");  // counted from 1
    if (!lists_layer(layers, layer_ + 1)) return;
    Count earlier = 0;
    for (Count layer = 1; layer <= layer_; ++layer) earlier += lists_layer(layers, layer) ? 1 : 0;
    ngrams_ = build_ngram_embedding(b_, module_, name, earlier);
  }

  /// Either may be absent.
  void add_pair(Block& block, std::optional<Layer>& first, std::optional<Layer>& second, const Wrapping& around) const {
    if (first && second) {
      block.sublayers.push_back({.layer = std::move(*first), .before = around.before, .after = around.after_first});
      block.sublayers.push_back({std::move(*second), around.before_second, around.after_second, true, around.after});
    } else if (std::optional<Layer>& only = first ? first : second) {
      Sublayer sublayer{.layer = std::move(*only),
                        .before = around.before,
                        .after = around.after,
                        .streams = around.streams,
                        .fp32_stream = b_.config.holds("residual_in_fp32"),
                        .layer_scale = around.scale};
      if (!b_.config.holds(b_.family.norms_first)) std::swap(sublayer.before, sublayer.after_residual);
      block.sublayers.push_back(std::move(sublayer));
    }
  }

  const PartBuilder& b_;
  ModuleId module_;
  Count layer_;
  const MoeSettings& settings_;
  std::string type_;
  std::optional<Layer> mixer_, attention_, mlp_, experts_;
  Wrapping mixing_, feeding_;
  std::optional<NgramEmbedding> ngrams_;
  PerLayerInput per_layer_;
  Norm after_per_layer_;
};

/// modeling_qwen4_exp.py, Qwen4ExpTextGatedResidual.
HyperConnection gated_residual(const PartBuilder& b, ModuleId parent, std::string_view name, bool merges) {
  const Count streams = b.config.size("hc_mult", kMaxStreams), all = streams * b.hidden;
  const Count rank = b.config.size("hc_lowrank");
  HyperConnection connection{.module = b.module(parent, name, "*GatedResidual")};
  connection.norm = b.norm(connection.module, "hc_norm", all);
  connection.gate_down = b.linear(connection.module, "input_mix_weight_down", all, rank);
  connection.gate_up = b.linear(connection.module, "input_mix_weight_up", rank, all);
  if (!merges) connection.mixer = b.linear(connection.module, "block_inject_weight", all, streams);
  return connection;
}

}  // namespace

/// modeling_deepseek_v4.py, DeepseekV4HyperConnection and DeepseekV4HyperHead.
HyperConnection build_hyper_connection(const PartBuilder& b, ModuleId parent, std::string_view name, bool merges) {
  if (b.config.knows("hc_lowrank")) return gated_residual(b, parent, name, merges);
  const Count streams = b.config.size("hc_mult", kMaxStreams), weights = merges ? streams : (2 + streams) * streams;
  const ModuleId module = b.module(parent, name, merges ? "*HyperHead" : "*HyperConnection");
  const std::string prefix = merges ? "hc_" : "";
  HyperConnection connection{.module = module,
                             .mixer = {.module = module, .in = streams * b.hidden, .out = weights},
                             .sinkhorn_steps = merges ? 0 : b.config.size("hc_sinkhorn_iters", kMaxLayers)};
  connection.mixer.weight = b.parameter(module, prefix + "fn", {weights, streams * b.hidden}, ParameterRole::matrix);
  connection.base = b.parameter(module, prefix + "base", {weights}, ParameterRole::bias);
  connection.scale = b.parameter(module, prefix + "scale", {merges ? 1 : 3}, ParameterRole::norm_scale);
  connection.norm = b.plain_norm(module, "input_norm", streams * b.hidden);
  return connection;
}

Block build_block(const PartBuilder& b, ModuleId parent, std::string_view name, Count layer,
                  const MoeSettings& settings) {
  const ModuleId module = b.module(parent, name, b.family.classes.block);
  if (b.family.adjust_layer == nullptr) return BlockBuilder(b, module, layer, settings).build();
  ModelConfig config = b.config;
  b.family.adjust_layer(config, layer);
  return BlockBuilder({b.registry, b.family, config}, module, layer, settings).build();
}

}  // namespace rankcast
