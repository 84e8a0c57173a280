// The features of DeepSpeed 0.19 that are not modelled, and what each does to memory.
#include <algorithm>
#include <array>

#include <fmt/core.h>

#include "base/quantity.hpp"
#include "base/text.hpp"
#include "model/deepspeed/document.hpp"

namespace rankcast {
namespace {

struct Feature {
  std::string_view path;  // in use if true, or an object that does not say it is off
  std::string_view name;
  MemoryEffect effect;
};

constexpr auto kUnmodelledFeatures = [] {
  using enum MemoryEffect;
  return std::to_array<Feature>({
      {"zero_optimization.zenflow", "ZenFlow", unknown},
      {"zero_optimization.offload_optimizer.super_offload", "SuperOffload", unknown},
      {"zero_optimization.enable_sanity_checks", "the traffic of sanity checks", none},
      {"compile.deepcompile", "DeepCompile", unknown},
      {"aio.use_gds", "GPUDirect Storage", unknown},  // its swap buffers are on the GPU
      {"tensor_parallel.tp_overlap_comm", "overlap in AutoTP", none},
      {"torch_autocast.enabled", "autocast", unknown},
      {"amp.enabled", "Apex AMP", unknown},
      {"hybrid_engine.enabled", "the hybrid engine", more},
      {"elasticity.enabled", "the elastic choice of batch sizes", unknown},
      {"autotuning.enabled", "autotuning", unknown},
      {"data_efficiency.enabled", "data efficiency", less},
      {"curriculum_learning.enabled", "curriculum learning", none},  // it ends at the full length
      {"progressive_layer_drop.enabled", "progressive layer drop", none},
      {"eigenvalue.enabled", "the computation of eigenvalues", more},
      {"quantize_training.enabled", "quantised training", more},
      {"compression_training", "compression", unknown},
      {"weight_quantization", "weight quantisation", unknown},
      {"sparse_attention", "sparse attention", less},
      {"sparse_gradients", "the exchange of sparse gradients", small},
      {"graph_harvesting", "graph harvesting", small},
      {"flops_profiler.enabled", "the cost of the flops profiler", none},
      {"wall_clock_breakdown", "the cost of DeepSpeed's timers", none},
  });
}();

bool is_in_use(const Value& value) { return to_flag(value).value_or(!value.members().empty()); }

}  // namespace

std::vector<Unmodelled> unmodelled_deepspeed_features(const DeepSpeedDocument& document) {
  std::vector<Unmodelled> found;
  const auto add_if = [&](bool in_use, std::string setting, MemoryEffect effect, const char* nearest,
                          const char* key = "deepspeed") {
    if (in_use) found.push_back({std::move(setting), effect, nearest, key});
  };
  for (const Feature& feature : kUnmodelledFeatures) {
    add_if(is_in_use(document.at(feature.path)), fmt::format("{} ({})", feature.name, feature.path), feature.effect,
           "without it");
  }
  // Plain linear layers save their gathered weights until the backward pass.
  add_if(document.flag("zero_optimization.memory_efficient_linear") == false,
         "zero_optimization.memory_efficient_linear = false", MemoryEffect::more, "with it");
  add_if(document.flag("managed_gradient_accumulation") == false, "managed_gradient_accumulation = false",
         MemoryEffect::unknown, "with it");
  add_if(to_count(document.at("pipeline.activation_checkpoint_interval")).value_or(0) > 0,
         "pipeline.activation_checkpoint_interval", MemoryEffect::unknown, "that recompute gives", "recompute");
  add_if(document.flag("optimizer.params.fp32_optimizer_states") == false,
         "optimizer.params.fp32_optimizer_states = false", MemoryEffect::less, "of fp32 states", "optimizer");
  add_if(document.is_on("optimizer.params.amsgrad"), "optimizer.params.amsgrad", MemoryEffect::more, "without it",
         "optimizer");
  const std::string type = shown(document.at("optimizer.type"));
  constexpr auto kModelled = std::to_array<std::string_view>({"adam", "adamw", "lion", "sgd", "muon"});
  add_if(document.states("optimizer.type") && std::ranges::count(kModelled, lower_case(type)) == 0,
         "optimizer.type = " + type, MemoryEffect::unknown, "of AdamW", "optimizer");
  return found;
}

}  // namespace rankcast
