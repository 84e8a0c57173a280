// Small scenarios of every framework, drawn from a seed.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <random>
#include <stdexcept>
#include <string>

#include "base/error.hpp"
#include "lowering/graph/model_graph.hpp"
#include "model/resolve.hpp"

namespace rankcast::testing {

struct RandomScenario {
  std::string keys;  // as a scenario file
  Scenario scenario;
};

class ScenarioDice {
 public:
  /// With `native`, every scenario is for the executor's runtime; otherwise one in four is.
  explicit ScenarioDice(std::uint64_t seed, bool native = false) : random_(seed), native_(native) {}

  /// Draws until the keys resolve and the runtime has the model's kernels. The framework is drawn once, so that strict
  /// ones come up as often as the others.
  RandomScenario roll() {
    framework_ =
        pick({"deepspeed", "deepspeed", "deepspeed", "megatron", "megatron", "fsdp1", "fsdp2", "ddp"}).as_text();
    for (int attempt = 0; attempt < 10'000; ++attempt) {
      keys_ = Value::object({{"framework", framework_}});
      draw_model();
      draw_layout();
      draw_sharding();
      draw_computation();
      try {
        const Scenario scenario = resolve_scenario({.keys = keys_}).scenario;
        if (scenario.runtime == Runtime::native) trace_model(scenario, Placement(scenario, 0));
        return {to_json(keys_), scenario};
      } catch (const InputError&) {
        continue;
      }
    }
    throw std::logic_error("no scenario of " + framework_ + " is accepted");
  }

 private:
  bool one_in(unsigned odds) { return random_() % odds == 0; }
  Value pick(std::initializer_list<Value> choices) { return choices.begin()[random_() % choices.size()]; }
  void maybe(Value& table, unsigned odds, const char* key, std::initializer_list<Value> choices) {
    if (one_in(odds)) table[key] = pick(choices);
  }
  void maybe(unsigned odds, const char* key, std::initializer_list<Value> choices) { maybe(keys_, odds, key, choices); }

  void draw_model() {
    const Value dense =
        pick({R"({"model_type": "llama"})", R"({"model_type": "qwen2"})", R"({"model_type": "qwen3", "head_dim": 16})",
              R"({"model_type": "phi3", "pad_token_id": 0})",
              R"({"model_type": "gemma2", "head_dim": 16, "sliding_window": 8})", R"({"model_type": "gpt_neox"})",
              R"({"model_type": "olmo2"})"});
    const Value sparse = pick(
        {R"({"model_type": "mixtral", "num_local_experts": 4, "num_experts_per_tok": 2})",
         R"({"model_type": "gpt_oss", "num_local_experts": 4, "num_experts_per_tok": 2, "head_dim": 8})",
         R"({"model_type": "qwen3_moe", "num_experts": 8, "num_experts_per_tok": 2, "moe_intermediate_size": 24})",
         R"({"model_type": "deepseek_v3", "n_routed_experts": 8, "num_experts_per_tok": 2, "n_group": 1, "topk_group": 1,
             "moe_intermediate_size": 24, "first_k_dense_replace": 1, "q_lora_rank": 24, "kv_lora_rank": 16,
             "qk_nope_head_dim": 8, "qk_rope_head_dim": 4, "v_head_dim": 8, "num_key_value_heads": 8})"});
    has_experts_ = one_in(3);
    Value model = Value::object({{"hidden_size", 64},
                                 {"intermediate_size", 104},
                                 {"num_hidden_layers", pick({2, 3, 4, 4})},
                                 {"num_attention_heads", 8},
                                 {"num_key_value_heads", pick({2, 4, 8})},
                                 {"vocab_size", pick({203, 256})},
                                 {"tie_word_embeddings", one_in(3)}});
    const Value family = parse_json((has_experts_ ? sparse : dense).as_text());
    for (const auto& [key, value] : family.members()) model[key] = value;
    if (!has_experts_ && one_in(5)) {
      model = parse_json(R"({"model_type": "gpt2", "n_embd": 64, "n_layer": 4, "n_head": 8, "vocab_size": 203})");
      if (one_in(2)) model["attn_pdrop"] = model["resid_pdrop"] = model["embd_pdrop"] = 0;
    }
    keys_["model"] = model;
    if (!has_experts_ && framework_ == "deepspeed" && one_in(5)) {
      has_experts_ = true;
      keys_["moe"] = Value::object({{"num_experts", 4}, {"top_k", pick({1, 2})}, {"every", pick({1, 2})}});
      maybe(keys_["moe"], 3, "residual", {true});
      maybe(keys_["moe"], 3, "drop_tokens", {false});
      maybe(keys_["moe"], 2, "max_group_size", {0, 20'000});
    }
  }

  void draw_layout() {
    Count gpus = pick({1, 2, 2, 3, 4}).as_integer();
    const auto split = [&](unsigned odds, const char* key, std::initializer_list<Value> choices) {
      maybe(odds, key, choices);
      if (keys_.find(key) != nullptr) gpus *= keys_.at(key).as_integer();
    };
    const bool megatron = framework_ == "megatron";
    split(megatron ? 2 : 6, "tp", {2});
    split(megatron || framework_ == "fsdp2" ? 2 : 8, "pp", {2, 2, 3, 4});
    split(6, "cp", {2});
    if (keys_.find("pp") != nullptr) {
      maybe(2, "schedule", {"zero_bubble", "zbv", "dualpipe", "dualpipev"});
      maybe(3, "vpp", {2});
      maybe(4, "pipeline_layout", {"1, 3", "4, 0", "0, 2, 0", "E|tt|t|tL"});
    }
    if (keys_.find("tp") != nullptr) maybe(2, "sequence_parallel", {true});
    if (keys_.find("cp") != nullptr) maybe(1, "cp_kind", {"ring", "ulysses"});
    keys_["gpus"] = gpus;
    keys_["machine"] =
        Value::object({{"gpu", pick({"h100-sxm", "a100-pcie-80gb"})}, {"gpus_per_node", pick({2, 4, 8})}});
    keys_["seq_len"] = pick({16, 64, 1024});
    keys_["micro_batch"] = pick({1, 2});
    keys_["grad_accum"] = pick({1, 2, 3, 4, 6, 8});
    if (!has_experts_) return;
    maybe(2, "ep", {2, 2, 4});
    maybe(2, "a2a_overlap", {true});
    maybe(3, "routing_skew", {1.5});
    maybe(3, "experts", {"loop"});
    if (one_in(4)) keys_["moe"]["capacity_factor"] = 1.25;
  }

  void draw_sharding() {
    maybe(2, "overlap_comm", {true, false});
    if (framework_ == "megatron") maybe(1, "zero_stage", {0, 1});
    if (framework_ == "megatron") maybe(6, "offload_optimizer", {"cpu"});
    if (framework_ == "megatron" || framework_ == "ddp") return;
    maybe(1, "zero_stage", {0, 1, 2, 3, 3});
    maybe(5, "shard_group", {2});
    maybe(3, "offload_optimizer", {"cpu", "cpu", "nvme"});
    maybe(5, "offload_param", {"cpu", "cpu", "nvme"});
    maybe(4, "pin_memory", {false});
    maybe(5, "zero_init", {false});
    keys_["nvme_path"] = ".";
    if (framework_ != "deepspeed") {
      maybe(3, "no_sync", {true});
      maybe(6, "fsdp_wrap", {"none"});
      return;
    }

    Value& zero = keys_["deepspeed"]["zero_optimization"] = Value::object();
    maybe(zero, 1, "reduce_bucket_size", {1'000, 20'000, 1'000'000});
    maybe(zero, 2, "stage3_prefetch_bucket_size", {0, 10'000});
    maybe(zero, 1, "stage3_param_persistence_threshold", {0, 100, 5'000});
    maybe(zero, 3, "stage3_max_live_parameters", {5'000});
    maybe(zero, 2, "stage3_max_reuse_distance", {0, 50'000});
    maybe(zero, 3, "sub_group_size", {10'000});
    maybe(zero, 4, "stage3_gather_16bit_weights_on_model_save", {true});
    maybe(zero, 8, "zero_hpz_partition_size", {2});
    for (const char* key : {"contiguous_gradients", "reduce_scatter"}) maybe(zero, 5, key, {false});
    for (const char* key : {"round_robin_gradients", "zero_quantized_weights", "zero_quantized_gradients"}) {
      maybe(zero, 10, key, {true});
    }
  }

  void draw_computation() {
    maybe(2, "recompute", {"selective", "full", "full"});
    maybe(4, "recompute_layers", {1});
    maybe(3, "precision", {"fp32", "fp16", "bf16_pure", "fp8"});
    maybe(5, "grad_dtype", {"fp32"});
    maybe(3, "param_groups", {"single", "decay"});
    maybe(5, "grad_clip", {0});
    maybe(6, "lora_rank", {4});
    maybe(8, "activation_offload", {true});
    maybe(8, "tiled_mlp", {true});
    maybe(4, "recompute_modules", {"layernorm, moe_act", "mla_up_proj, mlp, shared_experts", "core_attn, moe"});
    if (one_in(4) || native_) {
      keys_["runtime"] = "native";
      return;
    }
    maybe(4, "allocator", {"expandable_segments"});
    maybe(2, "attention", {"flash", "flash3", "eager", "fused_softmax"});
    maybe(2, "kernels", {"eager", "fused", "compiled"});
    maybe(3, "loss", {"hf", "fused_ce", "fused_linear_ce"});
    maybe(3, "optimizer", {"adamw_foreach", "adamw_loop", "adamw_8bit", "lion", "sgd"});
    maybe(8, "optimizer", {"muon", "adafactor", "paged_adamw_8bit"});
    maybe(8, "recompute", {"per_op"});
    maybe(5, "moment_dtype", {"bf16"});
    maybe(5, "cuda_graphs", {"attn, mlp, moe_router, moe_preprocess", "moe", "full_iteration"});
    if (keys_.at("sequence_parallel") == true) maybe(2, "tp_overlap", {true});
    if (keys_.at("precision") == "fp8") {
      maybe(1, "fp8_recipe", {"delayed", "current", "blockwise"});
      maybe(2, "fp8_params", {true});
      if (framework_ == "megatron") maybe(2, "fp8_swiglu_input", {true});
    }
    maybe(5, "objective", {"dpo", "dpo", "kto", "reward", "grpo", "ppo"});
    maybe(3, "training_loop", {"transformers", "trl"});
    maybe(5, "versions", {"transformers=4.57,trl=1.3", "transformers=5.17,trl=1.20"});
    maybe(8, "load_dtype", {"fp32", "bf16"});
    maybe(8, "padded", {true});
    maybe(8, "generation_share", {0.1});
    if (keys_.find("lora_rank") != nullptr) {
      for (const char* key : {"dora", "lora_experts", "quantize_experts"}) maybe(4, key, {true});
      maybe(3, "lora_dropout", {0.1});
      maybe(4, "modules_to_save", {"lm_head", "lm_head,embed_tokens"});
    }
    if (keys_.find("lora_rank") != nullptr) maybe(2, "base_bits", {4, 8});
  }

  std::mt19937_64 random_;
  bool native_;
  std::string framework_;
  Value keys_;
  bool has_experts_ = false;
};

}  // namespace rankcast::testing
