// Registers modules and parameters under a family's names, as the constructors in transformers do. Everything here
// throws InputError.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "model/families/model_config.hpp"
#include "model/families/registry.hpp"
#include "model/layers/sublayer.hpp"

namespace rankcast {

struct MoeSettings;

/// A name may be a dotted path below `parent`; the modules on the way are made if they do not exist.
struct PartBuilder {
  ModuleRegistry& registry;
  const Family& family;
  const ModelConfig& config;
  Count hidden = config.size("hidden_size");

  /// With the family's prefix in place of a leading "*".
  [[nodiscard]] std::string class_name(std::string_view pattern) const;
  [[nodiscard]] ModuleId module(ModuleId parent, std::string_view name, std::string_view type) const;
  ParameterId parameter(ModuleId parent, std::string_view name, std::vector<Count> shape, ParameterRole role) const;
  Linear linear(ModuleId parent, std::string_view name, Count in, Count out, Condition bias = kNo) const;
  /// Of the family's kind.
  Norm norm(ModuleId parent, std::string_view name, Count width) const;
  /// PyTorch's own, with a bias.
  Norm layer_norm(ModuleId parent, std::string_view name, Count width) const;
  /// An RMS norm without parameters.
  [[nodiscard]] Norm plain_norm(ModuleId parent, std::string_view name, Count width) const;
};

// One function for each kind of layer. `b.config` is that layer's.

Layer build_attention(const PartBuilder& b, ModuleId block, std::string_view name, Count layer);
Layer build_mixer(const PartBuilder& b, ModuleId block, std::string_view name);
/// `earlier` layers of the model have one too.
NgramEmbedding build_ngram_embedding(const PartBuilder& b, ModuleId block, std::string_view name, Count earlier);
/// Without a name, its layers lie directly in `parent`.
Mlp build_mlp(const PartBuilder& b, ModuleId parent, std::string_view name, Count width);
Moe build_moe(const PartBuilder& b, ModuleId block, std::string_view name);
/// deepspeed.moe.layer.MoE, inside the small module that a user needs to drop its extra results.
Moe build_deepspeed_moe(const PartBuilder& b, ModuleId block, std::string_view name, const MoeSettings& settings);
/// One that `merges` only reads the streams, for the head.
HyperConnection build_hyper_connection(const PartBuilder& b, ModuleId parent, std::string_view name, bool merges);

/// The block of that number. With settings.num_experts above 0, its MLP may become a DeepSpeed MoE layer.
Block build_block(const PartBuilder& b, ModuleId parent, std::string_view name, Count layer,
                  const MoeSettings& settings);

}  // namespace rankcast
