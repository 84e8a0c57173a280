#include "model/families/dimensions.hpp"

#include <algorithm>
#include <array>

#include <fmt/core.h>

#include "base/quantity.hpp"

namespace rankcast {
namespace {

constexpr Count kMaxWindow = Count{1} << 40;

bool ends_period(const ModelConfig& config, std::string_view key, Count layer) {
  const Count period = config.size_or(key, 0);
  return period > 0 && (layer + 1) % period == 0;
}

bool layer_rotates(const Family& family, const ModelConfig& config, Count layer) {
  const auto is_rotary = [](const auto& entry) { return entry.part == TrunkPart::rotary; };
  if (config.holds(family.alibi) || std::ranges::none_of(family.trunk, is_rotary)) return false;
  // Despite its name, the list holds 1 for a layer with rotary positions.
  if (const Value* rotates = entry_for_layer(config, "no_rope_layers", layer)) return to_flag(*rotates).value_or(true);
  return !ends_period(config, "no_rope_layer_interval", layer);
}

void size_latent_heads(const ModelConfig& config, Attention& attention) {
  attention.kv_heads = attention.heads;
  attention.rotary_dim = config.size("qk_rope_head_dim");
  attention.qk_dim = config.size("qk_nope_head_dim") + attention.rotary_dim;
  attention.value_dim = config.size("v_head_dim");
}

void size_plain_heads(const Family& family, const ModelConfig& config, Count layer, Attention& attention) {
  const Count hidden = config.size("hidden_size");
  attention.kv_heads = config.size_or("num_key_value_heads", attention.heads, kMaxHeads);
  if (attention.heads % attention.kv_heads != 0) {
    config.refuse("num_key_value_heads", fmt::format("does not divide the {} attention heads", attention.heads),
                  "Give a divisor of that number");
  }
  if (config.size_or("head_dim", 0) == 0 && hidden % attention.heads != 0) {
    config.refuse("num_attention_heads", fmt::format("does not divide the hidden size {}", hidden),
                  "Give a divisor of that number, or state head_dim");
  }
  attention.qk_dim = config.size_or("head_dim", hidden / attention.heads);
  attention.value_dim = config.size_or("v_head_dim", attention.qk_dim);
  if (layer_rotates(family, config, layer)) {
    const double share = config.real_or("partial_rotary_factor", 1, 1);
    attention.rotary_dim = static_cast<Count>(static_cast<double>(attention.qk_dim) * share) / 2 * 2;
    attention.rotary_dim = config.size_or("rotary_dim", attention.rotary_dim, attention.qk_dim) / 2 * 2;
  }
}

}  // namespace

const Value* entry_for_layer(const ModelConfig& config, std::string_view key, Count layer) {
  const std::vector<Value>& entries = config.at(key).items();
  if (entries.empty()) return nullptr;
  if (layer >= std::ssize(entries))
    config.refuse(key, "is shorter than the number of layers", "Give one entry a layer");
  return &entries[static_cast<std::size_t>(layer)];
}

bool lists_layer(const Value& layers, Count layer) {
  return std::ranges::any_of(layers.items(), [layer](const Value& entry) { return to_count(entry) == layer; });
}

std::string layer_type(const ModelConfig& config, Count layer) {
  const Value* entry = entry_for_layer(config, "layer_types", layer);
  const Value& type = entry != nullptr ? *entry : config.at("layer_type");
  if (type == "mamba" || type == "conv") return "linear_attention";
  if (type == "attention" || type == "indexed_attention" || type == "deepseek_sparse_attention")
    return "full_attention";
  return type.is_null() ? std::string() : shown(type);
}

void refuse_layer_type(const ModelConfig& config, const std::string& type) {
  config.refuse("layer_types", fmt::format("this family has no {} layers", type),
                "Check model_type, or measure the model's own code with `rankcast dry-run`");
}

bool layer_slides(const ModelConfig& config, Count layer) {
  if (config.knows("use_sliding_window") && !config.holds("use_sliding_window")) return false;
  const std::string type = layer_type(config, layer);
  if (type.empty())
    return layer >= config.size_or("max_window_layers", 0) && !ends_period(config, "sliding_window_pattern", layer);
  if (type == "full_attention" || config.at("layer_type") == "hybrid") return false;
  const bool compresses = type == "compressed_sparse_attention" || type == "heavily_compressed_attention";
  if (type != "sliding_attention" && type != "chunked_attention" && !(compresses && config.knows("compress_rate_csa")))
    refuse_layer_type(config, type);
  return true;
}

Attention attention_of_layer(const Family& family, const ModelConfig& config, Count layer) {
  Attention attention{.heads = config.size("num_attention_heads", kMaxHeads),
                      .window = layer_slides(config, layer) ? config.size_or("sliding_window", 0, kMaxWindow) : 0,
                      .selected = config.size_or("index_topk", 0),
                      .chunked = layer_type(config, layer) == "chunked_attention",
                      .dropout = config.real_or("attention_dropout", 0, 0.99),
                      .softcap = !config.at("attn_logit_softcapping").is_null()};
  if (config.knows("kv_lora_rank")) {
    size_latent_heads(config, attention);
    if (!layer_rotates(family, config, layer)) attention.rotary_dim = 0;
  } else {
    size_plain_heads(family, config, layer, attention);
  }
  return attention;
}

bool layer_has_experts(const ModelConfig& config, Count layer) {
  if (config.size_or("num_experts", 0, kMaxExperts) == 0) return false;
  if (const Value* type = entry_for_layer(config, "mlp_layer_types", layer)) return *type != "dense";
  if (config.at("moe_layers").is_list()) return lists_layer(config.at("moe_layers"), layer);
  return layer >= config.size_or("first_k_dense_replace", 0) && !lists_layer(config.at("mlp_only_layers"), layer) &&
         (layer + 1) % config.size_or("decoder_sparse_step", 1) == 0;
}

Count dense_width(const ModelConfig& config) {
  const std::string_view key = config.knows("intermediate_size_mlp") ? "intermediate_size_mlp" : "intermediate_size";
  return config.at(key).is_null() ? 4 * config.size("hidden_size") : config.size(key);
}

const NamedActivation& activation_of(const ModelConfig& config) {
  static constexpr auto kActivations = std::to_array<NamedActivation>({
      {"silu", Activation::silu, "SiLUActivation"},
      {"swish", Activation::silu, "SiLUActivation"},
      {"gelu", Activation::gelu, "GELUActivation"},
      {"gelu_pytorch_tanh", Activation::gelu_tanh, "GELUTanh"},
      {"gelu_new", Activation::gelu_new, "NewGELUActivation"},
      {"gelu_fast", Activation::gelu_new, "NewGELUActivation"},
      {"quick_gelu", Activation::quick_gelu, "QuickGELUActivation"},
      {"relu", Activation::relu, "ReLU"},
      {"relu2", Activation::relu_squared, "ReLUSquaredActivation"},
      {"xielu", Activation::xielu, "XIELUActivation"},
      {"clamped_silu", Activation::clamped_silu, "SiLUActivation"},
  });
  for (const NamedActivation& activation : kActivations) {
    if (config.at("hidden_act") == activation.name) return activation;
  }
  config.refuse("hidden_act", "this activation is not modelled",
                "Use silu, gelu, gelu_pytorch_tanh, gelu_new, quick_gelu, relu, relu2 or xielu");
}

}  // namespace rankcast
