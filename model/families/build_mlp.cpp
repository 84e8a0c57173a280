// The modules of dense MLPs and of mixtures of experts.
#include <algorithm>
#include <string>

#include "model/families/dimensions.hpp"
#include "model/families/part_builder.hpp"
#include "model/scenario.hpp"

namespace rankcast {
namespace {

StackedExperts stacked_experts(const PartBuilder& b, const Moe& moe, std::string_view name, bool gated) {
  StackedExperts stack{.module = b.module(moe.module, name, "*Experts"),
                       .transposed = b.family.experts.transposed,
                       .gated = gated,
                       .activation = activation_of(b.config).function};
  const auto project = [&](const std::string& projection, Count in, Count out, ParameterId& weight, ParameterId& bias) {
    weight =
        b.parameter(stack.module, projection, {moe.experts, stack.transposed ? in : out, stack.transposed ? out : in},
                    ParameterRole::matrix);
    if (b.config.holds(b.family.biases.experts))
      bias = b.parameter(stack.module, projection + "_bias", {moe.experts, out}, ParameterRole::bias);
  };
  project(gated ? "gate_up_proj" : "up_proj", moe.token_width, (gated ? 2 : 1) * moe.width, stack.gate_up,
          stack.gate_up_bias);
  project("down_proj", moe.width, moe.token_width, stack.down, stack.down_bias);
  return stack;
}

/// modeling_gemma4.py, Gemma4TextRouter.
void add_normed_router(const PartBuilder& b, Moe& moe, std::string_view name) {
  const ModuleId router = b.module(moe.module, name, b.family.classes.router);
  const ParameterId scale = b.parameter(router, "scale", {b.hidden}, ParameterRole::norm_scale);
  moe.expert_scales = b.parameter(router, "per_expert_scale", {moe.experts}, ParameterRole::norm_scale);
  moe.router_norm = b.plain_norm(router, "norm", b.hidden);
  moe.router_norm.weight = scale;
  moe.router = b.linear(router, "proj", b.hidden, moe.experts);
}

void add_moe_part(const PartBuilder& b, Moe& moe, MoePart part, std::string_view name) {
  const ModelConfig& config = b.config;
  switch (part) {
    case MoePart::router:
      moe.router = b.registry.linear(moe.module, name, b.class_name(b.family.classes.router), b.hidden, moe.experts,
                                     config.holds(b.family.biases.experts));
      break;
    case MoePart::normed_router:
      add_normed_router(b, moe, name);
      break;
    case MoePart::score_bias:
      b.registry.freeze(b.parameter(moe.router.module, name, {1, moe.experts}, ParameterRole::bias));
      break;
    case MoePart::router_bias:
    case MoePart::block_bias:
      b.registry.freeze(b.parameter(part == MoePart::block_bias ? moe.module : moe.router.module, name, {moe.experts},
                                    ParameterRole::bias));
      break;
    case MoePart::experts:
    case MoePart::ungated_experts:
      moe.stacked = stacked_experts(b, moe, name, part == MoePart::experts);
      break;
    case MoePart::shared:
      if (const Count width = config.size_or("shared_expert_intermediate_size",
                                             moe.width * config.size_or("n_shared_experts", 0, kMaxExperts));
          width > 0) {
        moe.shared = build_mlp(b, moe.module, name, width);
      }
      break;
    case MoePart::shared_gate:
      if (moe.shared) moe.shared_gate = b.linear(moe.module, name, b.hidden, 1);
      break;
    case MoePart::latent_down:
      if (config.size_or("moe_latent_size", 0) > 0)
        moe.latent_down = b.linear(moe.module, name, b.hidden, moe.token_width, b.family.biases.mlp);
      break;
    case MoePart::latent_up:
      if (moe.latent_down) moe.latent_up = b.linear(moe.module, name, moe.token_width, b.hidden, b.family.biases.mlp);
      break;
  }
}

}  // namespace

Mlp build_mlp(const PartBuilder& b, ModuleId parent, std::string_view name, Count width) {
  const NamedActivation& activation = activation_of(b.config);
  Mlp mlp{.module = name.empty() ? parent : b.module(parent, name, b.family.classes.mlp),
          .width = width,
          .activation = activation.function};
  for (const auto& entry : b.family.mlp) {
    const auto layer = [&](Count in, Count out) {
      return b.linear(mlp.module, entry.name, in, out, b.family.biases.mlp);
    };
    switch (entry.part) {
      case MlpPart::gate:
        mlp.gate = layer(b.hidden, width);
        break;
      case MlpPart::up:
        mlp.up = layer(b.hidden, width);
        break;
      case MlpPart::gate_up:
        mlp.gate_up = layer(b.hidden, 2 * width);
        break;
      case MlpPart::down:
        mlp.down = layer(width, b.hidden);
        break;
      case MlpPart::activation:
        mlp.activation_module = b.module(mlp.module, entry.name, activation.type);
        if (mlp.activation != Activation::xielu) break;
        for (const char* scale : {"alpha_p", "alpha_n"})
          mlp.activation_scales.push_back(b.parameter(mlp.activation_module, scale, {1}, ParameterRole::matrix));
        break;
    }
  }
  return mlp;
}

Moe build_moe(const PartBuilder& b, ModuleId block, std::string_view name) {
  const ModelConfig& config = b.config;
  const ExpertLayout& layout = b.family.experts;
  Moe moe{.module = name.empty() ? block : b.module(block, name, b.family.classes.moe),
          .experts = config.size("num_experts", kMaxExperts),
          .width = config.size(config.knows("moe_intermediate_size") ? "moe_intermediate_size" : "intermediate_size"),
          .token_width = config.size_or("moe_latent_size", b.hidden),
          .router_kind = layout.router,
          .normalize_top_k = config.holds(layout.normalize),
          .fp32_weights = layout.fp32_weights,
          .fp32_router = layout.fp32_router};
  moe.top_k = config.size("num_experts_per_tok", moe.experts);
  if (config.at("topk_method") != "greedy") {
    moe.groups = std::min(moe.experts, config.size_or("n_group", 1));
    moe.top_groups = std::min(moe.groups, config.size_or("topk_group", moe.groups));
  }
  for (const auto& entry : layout.parts) add_moe_part(b, moe, entry.part, entry.name);
  return moe;
}

Moe build_deepspeed_moe(const PartBuilder& b, ModuleId block, std::string_view name, const MoeSettings& settings) {
  Moe moe{.module = b.module(block, name, "MoeMlp"),
          .experts = settings.num_experts,
          .top_k = settings.top_k,
          .width = dense_width(b.config),
          .token_width = b.hidden,
          .router_kind = RouterKind::deepspeed,
          .normalize_top_k = settings.top_k > 1};
  const ModuleId layer = b.module(moe.module, "moe", "MoE");
  const ModuleId routed = b.module(layer, "deepspeed_moe", "MOELayer");
  moe.router = b.registry.linear(b.module(routed, "gate", "TopKGate"), "wg", "Linear", b.hidden, moe.experts, false);
  const ModuleId list = b.module(b.module(routed, "experts", "Experts"), "deepspeed_experts", "ModuleList");
  for (Count expert = 0; expert < moe.experts; ++expert)
    moe.separate.push_back(build_mlp(b, list, std::to_string(expert), moe.width));
  if (settings.residual) {
    moe.shared = build_mlp(b, layer, "mlp", moe.width);
    moe.shared_gate = b.registry.linear(layer, "coefficient", "Linear", b.hidden, 2, true);
  }
  return moe;
}

}  // namespace rankcast
