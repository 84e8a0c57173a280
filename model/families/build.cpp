// Walks a family's lists of parts and registers each, as the constructors in transformers do.
#include "model/families/build.hpp"

#include <algorithm>
#include <array>

#include <fmt/core.h>

#include "base/error.hpp"
#include "model/families/dimensions.hpp"
#include "model/families/model_config.hpp"
#include "model/families/registry.hpp"
#include "model/layers/tower.hpp"

namespace rankcast {
namespace {

class ArchitectureBuilder {
 public:
  ArchitectureBuilder(Architecture& model, const Family& family, const ModelConfig& config, const MoeSettings& moe)
      : model_(model), family_(family), config_(config), moe_(moe), registry_(model) {}

  void build(std::size_t head_depth) {
    read_settings();
    std::vector<ModuleId> path{module(kNone, "", family_.classes.root)};
    for (const PathStep& step : family_.path) path.push_back(module(path.back(), step.name, step.type));
    model_.trunk = path.back();
    for (const auto& entry : family_.trunk) add_to_trunk(entry.part, entry.name);
    add_head(path[head_depth]);
  }

 private:
  void read_settings() {
    model_.family = family_.type;
    model_.executable = std::ranges::count(kExecutableFamilies, family_.type) > 0;
    model_.hidden = config_.size("hidden_size");
    model_.vocab = config_.size("vocab_size");
    model_.max_positions = config_.size_or("max_position_embeddings", 0, Count{1} << 32);
    model_.rope_theta = config_.real_or("rope_theta", model_.rope_theta, 1e30);
    model_.init_stddev = config_.real_or("initializer_range", model_.init_stddev, 100);
    model_.embedding_dropout = config_.real_or("embd_pdrop", 0, 0.99);
    model_.scaled_embedding = family_.scaled_embedding;
    model_.alibi = config_.holds(family_.alibi);
    model_.logit_softcap = !config_.at("final_logit_softcapping").is_null();
    if (config_.size_or("word_embed_proj_dim", model_.hidden) != model_.hidden) {
      config_.refuse("word_embed_proj_dim", "embeddings narrower than the layers are not modelled",
                     "Set it to hidden_size");
    }
  }

  [[nodiscard]] std::string class_name(std::string_view pattern) const {
    return pattern.starts_with('*') ? std::string(family_.prefix).append(pattern.substr(1)) : std::string(pattern);
  }

  ModuleId module(ModuleId parent, std::string_view name, std::string_view type) {
    return registry_.module(parent, name, class_name(type));
  }

  Linear linear(ModuleId parent, std::string_view name, Count in, Count out, Condition bias) {
    return registry_.linear(parent, name, class_name(family_.classes.linear), in, out, config_.holds(bias));
  }

  Norm norm(ModuleId parent, std::string_view name, Count width) {
    Norm result{
        .module = module(parent, name, family_.norm == NormKind::layer ? family_.classes.layer_norm : "*RMSNorm"),
        .kind = family_.norm,
        .width = width,
        .epsilon = config_.real_or("rms_norm_eps", 1e-6, 1)};
    result.weight = registry_.parameter(result.module, "weight", {width}, ParameterRole::norm_scale);
    if (config_.holds(family_.biases.norm))
      result.bias = registry_.parameter(result.module, "bias", {width}, ParameterRole::bias);
    return result;
  }

  Embedding embedding(std::string_view name, Count rows) {
    const ModuleId table = module(model_.trunk, name, family_.classes.embedding);
    return {table, registry_.parameter(table, "weight", {rows, model_.hidden}, ParameterRole::embedding), rows};
  }

  void add_to_trunk(TrunkPart part, std::string_view name) {
    switch (part) {
      case TrunkPart::tokens:
        model_.tokens = embedding(name, model_.vocab);
        break;
      case TrunkPart::positions:
        model_.positions = embedding(name, config_.size("max_position_embeddings") + family_.position_offset);
        break;
      case TrunkPart::embedding_norm:
        model_.embedding_norm = norm(model_.trunk, name, model_.hidden);
        break;
      case TrunkPart::blocks:
        add_blocks(module(model_.trunk, name, "ModuleList"));
        break;
      case TrunkPart::final_norm:
        model_.final_norm = norm(model_.trunk, name, model_.hidden);
        break;
      case TrunkPart::rotary:
        model_.rotary = module(model_.trunk, name, "*RotaryEmbedding");
        break;
    }
  }

  void add_head(ModuleId parent) {
    Linear& head = model_.head;
    head = {.module = module(parent, "lm_head", "Linear"),
            .weight = model_.tokens.weight,
            .in = model_.hidden,
            .out = model_.vocab};
    if (!config_.holds("tie_word_embeddings")) {
      head.weight = registry_.parameter(head.module, "weight", {head.out, head.in}, ParameterRole::matrix);
    }
    if (config_.holds(family_.biases.head))
      head.bias = registry_.parameter(head.module, "bias", {head.out}, ParameterRole::bias);
  }

  void add_blocks(ModuleId list) {
    const Count layers = config_.size("num_hidden_layers", kMaxLayers);
    model_.blocks.reserve(static_cast<std::size_t>(layers));
    for (Count layer = 0; layer < layers; ++layer) {
      Block& block = model_.blocks.emplace_back();
      block.module = module(list, std::to_string(layer), family_.classes.block);
      block.residual_dropout = config_.real_or("resid_pdrop", 0, 0.99);
      block.sublayers.resize(2);
      block.sublayers[1].beside = config_.holds(family_.parallel);
      for (const auto& entry : family_.block) add_to_block(block, layer, entry.part, entry.name);
    }
  }

  void add_to_block(Block& block, Count layer, BlockPart part, std::string_view name) {
    Sublayer &first = block.sublayers[0], &second = block.sublayers[1];
    if (part == BlockPart::attention) {
      Attention& attention = first.layer.emplace<Attention>(attention_of_layer(family_, config_, layer));
      attention.softmax_in_fp32 = family_.softmax_in_fp32;
      attention.module = module(block.module, name, "*Attention");
      for (const auto& entry : family_.attention) {
        if (config_.holds(entry.present)) add_to_attention(attention, entry.part, entry.name);
      }
    } else if (part != BlockPart::mlp) {
      const std::array norms{&first.before, &first.after, &second.before, &second.after};
      const auto index = static_cast<std::size_t>(part) - static_cast<std::size_t>(BlockPart::before_attention);
      *norms[index] = norm(block.module, name, model_.hidden);
    } else if (layer_has_experts(config_, layer)) {
      second.layer = stacked_moe(block.module, name);
    } else if (moe_.num_experts > 0 && (layer + 1) % moe_.every == 0) {
      second.layer = deepspeed_moe(block.module, name.empty() ? "mlp" : name);
    } else {
      second.layer = mlp(block.module, name, dense_width(config_));
    }
  }

  void add_to_attention(Attention& attention, AttentionPart part, std::string_view name) {
    const Count queries = attention.heads * attention.qk_dim, keys = attention.kv_heads * attention.qk_dim;
    const auto projection = [&](Count out) {
      return linear(attention.module, name, model_.hidden, out, family_.biases.qkv);
    };
    switch (part) {
      case AttentionPart::sinks:
        attention.sinks = registry_.parameter(attention.module, name, {attention.heads}, ParameterRole::matrix);
        break;
      case AttentionPart::query:
        attention.query = projection(queries);
        break;
      case AttentionPart::key:
        attention.key = projection(keys);
        break;
      case AttentionPart::value:
        attention.value = projection(keys);
        break;
      case AttentionPart::qkv:
        attention.qkv = projection(queries + 2 * keys);
        break;
      case AttentionPart::latent:
        add_latent_projections(attention, name);
        break;
      case AttentionPart::output:
        attention.output =
            linear(attention.module, name, attention.heads * attention.value_dim, model_.hidden, family_.biases.output);
        break;
      case AttentionPart::head_norm_q:
      case AttentionPart::full_norm_q:
        attention.query_norm =
            norm(attention.module, name, part == AttentionPart::full_norm_q ? queries : attention.qk_dim);
        break;
      case AttentionPart::head_norm_k:
      case AttentionPart::full_norm_k:
        attention.key_norm = norm(attention.module, name, part == AttentionPart::full_norm_k ? keys : attention.qk_dim);
        break;
      case AttentionPart::plain_norm_qk:
        if (attention.rotary_dim == 0) break;
        attention.query_norm =
            attention.key_norm = {.module = module(attention.module, name, "*L2Norm"), .width = attention.qk_dim};
        break;
    }
  }

  void add_latent_projections(Attention& attention, std::string_view direct_query) {
    LatentProjections& latent = attention.latent.emplace();
    const ModuleId parent = attention.module;
    const Count queries = attention.heads * attention.qk_dim;
    if (const Count rank = config_.size_or("q_lora_rank", 0); rank > 0) {
      latent.query_down = linear(parent, "q_a_proj", model_.hidden, rank, family_.biases.qkv);
      latent.query_norm = norm(parent, "q_a_layernorm", rank);
      latent.query_up = linear(parent, "q_b_proj", rank, queries, kNo);
    } else {
      attention.query = linear(parent, direct_query, model_.hidden, queries, kNo);
    }
    const Count rank = config_.size("kv_lora_rank");
    const Count key_and_value = attention.qk_dim - attention.rotary_dim + attention.value_dim;
    latent.kv_down =
        linear(parent, "kv_a_proj_with_mqa", model_.hidden, rank + attention.rotary_dim, family_.biases.qkv);
    latent.kv_norm = norm(parent, "kv_a_layernorm", rank);
    latent.kv_up = linear(parent, "kv_b_proj", rank, attention.heads * key_and_value, kNo);
  }

  Mlp mlp(ModuleId parent, std::string_view name, Count width) {
    constexpr std::array kActivationClasses{"SiLUActivation",    "GELUActivation", "GELUTanh",
                                            "NewGELUActivation", "ReLU",           "SiLUActivation"};
    Mlp result{.module = name.empty() ? parent : module(parent, name, family_.classes.mlp),
               .width = width,
               .activation = activation_of(config_)};
    for (const auto& entry : family_.mlp) {
      const auto layer = [&](Count in, Count out) {
        return linear(result.module, entry.name, in, out, family_.biases.mlp);
      };
      switch (entry.part) {
        case MlpPart::gate:
          result.gate = layer(model_.hidden, width);
          break;
        case MlpPart::up:
          result.up = layer(model_.hidden, width);
          break;
        case MlpPart::gate_up:
          result.gate_up = layer(model_.hidden, 2 * width);
          break;
        case MlpPart::down:
          result.down = layer(width, model_.hidden);
          break;
        case MlpPart::activation:
          result.activation_module =
              module(result.module, entry.name, kActivationClasses[static_cast<std::size_t>(result.activation)]);
          break;
      }
    }
    return result;
  }

  Moe stacked_moe(ModuleId parent, std::string_view name) {
    Moe moe{
        .module = module(parent, name, family_.classes.moe),
        .index = moe_count_++,
        .experts = config_.size("num_experts", kMaxExperts),
        .width = config_.size(config_.knows("moe_intermediate_size") ? "moe_intermediate_size" : "intermediate_size"),
        .token_width = model_.hidden,
        .router_kind = family_.experts.router,
        .normalize_top_k = config_.holds(family_.experts.normalize),
        .fp32_weights = family_.experts.fp32_weights};
    moe.top_k = config_.size("num_experts_per_tok", moe.experts);
    if (config_.at("topk_method") != "greedy") {
      moe.groups = config_.size_or("n_group", 1, moe.experts);
      moe.top_groups = std::min(moe.groups, config_.size_or("topk_group", moe.groups));
    }
    const Count shared_width = config_.size_or("shared_expert_intermediate_size",
                                               moe.width * config_.size_or("n_shared_experts", 0, kMaxExperts));
    for (const auto& entry : family_.experts.parts) {
      if (entry.part == MoePart::router) {
        moe.router = registry_.linear(moe.module, entry.name, class_name(family_.classes.router), model_.hidden,
                                      moe.experts, config_.holds(family_.biases.experts));
      } else if (entry.part == MoePart::experts) {
        moe.stacked = stacked_experts(moe, entry.name);
      } else if (entry.part == MoePart::shared && shared_width > 0) {
        moe.shared = mlp(moe.module, entry.name, shared_width);
      } else if (entry.part == MoePart::shared_gate && moe.shared) {
        moe.shared_gate = linear(moe.module, entry.name, model_.hidden, 1, kNo);
      }
    }
    return moe;
  }

  StackedExperts stacked_experts(const Moe& moe, std::string_view name) {
    StackedExperts stack{.module = module(moe.module, name, "*Experts"),
                         .transposed = family_.experts.transposed,
                         .activation = activation_of(config_)};
    const auto project = [&](const std::string& projection, Count in, Count out, ParameterId& weight,
                             ParameterId& bias) {
      weight = registry_.parameter(stack.module, projection,
                                   {moe.experts, stack.transposed ? in : out, stack.transposed ? out : in},
                                   ParameterRole::matrix);
      if (config_.holds(family_.biases.experts)) {
        bias = registry_.parameter(stack.module, projection + "_bias", {moe.experts, out}, ParameterRole::bias);
      }
    };
    project("gate_up_proj", model_.hidden, 2 * moe.width, stack.gate_up, stack.gate_up_bias);
    project("down_proj", moe.width, model_.hidden, stack.down, stack.down_bias);
    return stack;
  }

  /// deepspeed.moe.layer.MoE, inside the small module that a user needs to drop its extra results.
  Moe deepspeed_moe(ModuleId parent, std::string_view name) {
    Moe moe{.module = module(parent, name, "MoeMlp"),
            .index = moe_count_++,
            .experts = moe_.num_experts,
            .top_k = moe_.top_k,
            .width = dense_width(config_),
            .token_width = model_.hidden,
            .router_kind = RouterKind::deepspeed,
            .normalize_top_k = moe_.top_k > 1};
    const ModuleId layer = module(moe.module, "moe", "MoE");
    const ModuleId routed = module(layer, "deepspeed_moe", "MOELayer");
    moe.router =
        registry_.linear(module(routed, "gate", "TopKGate"), "wg", "Linear", model_.hidden, moe.experts, false);
    const ModuleId list = module(module(routed, "experts", "Experts"), "deepspeed_experts", "ModuleList");
    for (Count expert = 0; expert < moe.experts; ++expert)
      moe.separate.push_back(mlp(list, std::to_string(expert), moe.width));
    if (moe_.residual) {
      moe.shared = mlp(layer, "mlp", moe.width);
      moe.shared_gate = registry_.linear(layer, "coefficient", "Linear", model_.hidden, 2, true);
    }
    return moe;
  }

  Architecture& model_;
  const Family& family_;
  const ModelConfig& config_;
  const MoeSettings& moe_;
  ModuleRegistry registry_;
  Count moe_count_ = 0;
};

void check_deepspeed_moe(const Family& family, const ModelConfig& config, const MoeSettings& moe) {
  const auto refuse = [](const char* key, Count value, std::string problem, const char* remedy) {
    throw InputError({"", key, std::to_string(value), std::move(problem), remedy});
  };
  if (moe.num_experts == 0) return;
  if (!family.experts.parts.empty()) {
    refuse("moe.num_experts", moe.num_experts, "the model has experts already",
           "Leave it out, and spread the experts with ep");
  }
  if (moe.top_k > moe.num_experts) {
    refuse("moe.top_k", moe.top_k, fmt::format("is more than the {} experts", moe.num_experts), "Lower it");
  }
  if (const Count layers = config.size("num_hidden_layers", kMaxLayers); moe.every > layers) {
    refuse("moe.every", moe.every, fmt::format("is more than the {} layers", layers), "Lower it");
  }
}

}  // namespace

Architecture build_architecture(const Value& config, const std::string& name, const std::string& file,
                                const MoeSettings& moe) {
  Decoder decoder = find_decoder(config, file);
  ModelConfig values(decoder.config, decoder.family, file);
  if (decoder.family.adjust != nullptr) decoder.family.adjust(decoder.family, values);
  check_deepspeed_moe(decoder.family, values, moe);
  Architecture model{.name = name, .config = config};
  ArchitectureBuilder(model, decoder.family, values, moe).build(decoder.head_depth);
  return model;
}

}  // namespace rankcast
