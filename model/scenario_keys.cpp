#include "model/scenario_keys.hpp"

#include <algorithm>

#include <fmt/core.h>

#include "model/document.hpp"
#include "model/error.hpp"
#include "model/quantity.hpp"
#include "model/suggest.hpp"

namespace rankcast {
namespace {

constexpr double kMostGpus = 1 << 20;
constexpr double kLongestSequence = 1 << 24;
constexpr double kLargestBatch = 1 << 16;
constexpr double kMostExperts = 4096;
constexpr std::size_t kMostNames = 64;

std::vector<ScenarioKey> declare_keys() {
  using enum KeyKind;
  constexpr std::string_view kJob = "Job", kBatch = "Batch", kSharding = "Sharding and offload",
                             kLayout = "Parallelism", kMath = "Precision and kernels", kUpdate = "Optimizer",
                             kExperts = "Experts", kTuning = "Fine-tuning";
  // clang-format off
  return {
    {"model", document, kJob, "", "A preset, a config.json or its folder, the id of a model in the Hugging Face cache, or that JSON"},
    {"machine", document, kJob, "dgx-h100", "A preset, a GPU name, a profile file, or an object such as {gpu, gpus_per_node, inter_node_gbps}"},
    {"gpus", count, kJob, "one node", "GPUs in all: dp x tp x pp x cp", {}, 1, kMostGpus},
    {"nodes", count, kJob, "as many as the GPUs fill", "Nodes, in place of gpus; with gpus, they share the GPUs evenly", {}, 1, kMostGpus},
    {"framework", choice, kJob, "deepspeed", "What trains the model; all but megatron run transformers' model code", {"deepspeed", "fsdp1", "fsdp2", "ddp", "megatron"}},
    {"deepspeed", document, kJob, "", "A DeepSpeed config, as a file or inline; \"auto\" resolves as in the transformers Trainer"},
    {"trainer", path, kJob, "", "A LLaMA-Factory, axolotl or TRL file to take keys from"},
    {"accelerate", path, kJob, "", "An accelerate config to take keys from"},
    {"runtime", choice, kJob, "torch", "PyTorch, or rankcast's own executor", {"torch", "native"}},
    {"allocator", choice, kJob, "default", "The mode of PyTorch's caching allocator", {"default", "expandable_segments"}},

    {"seq_len", count, kBatch, "2048", "Tokens in a sequence, before context parallelism splits it", {}, 1, kLongestSequence},
    {"micro_batch", count, kBatch, "1", "Sequences that a data-parallel rank takes at once", {}, 1, kLargestBatch},
    {"grad_accum", count, kBatch, "1", "Micro-batches in an optimizer step", {}, 1, kLargestBatch},
    {"global_batch", count, kBatch, "micro_batch x grad_accum x dp", "Sequences in an optimizer step", {}, 1, kLargestBatch * kLargestBatch * kMostGpus},

    {"zero_stage", count, kSharding, "0; 3 for FSDP", "The ZeRO stage. FSDP: 3 is full sharding, 2 keeps parameters after forward. Megatron: 1 is the distributed optimizer", {}, 0, 3},
    {"offload_optimizer", choice, kSharding, "none", "Where the optimizer's states live", {"none", "cpu", "nvme"}},
    {"offload_param", choice, kSharding, "none", "Where the shards of parameters live", {"none", "cpu", "nvme"}},
    {"pin_memory", flag, kSharding, "true", "Page-lock offloaded tensors"},
    {"nvme_path", path, kSharding, "", "A folder on the drives that take offloaded tensors"},
    {"zero_init", flag, kSharding, "true in stage 3", "Build the model sharded"},
    {"shard_group", count, kSharding, "0", "Ranks that share one copy of the model (HSDP, MiCS); 0 is all data-parallel ranks", {}, 0, kMostGpus},
    {"fsdp_wrap", choice, kSharding, "layer", "What FSDP gathers at once: a layer, or with none the whole model", {"layer", "none"}},
    {"no_sync", flag, kSharding, "false; true with a trainer's or an accelerate file", "Under FSDP, reduce gradients in the last micro-batch only, so that every GPU holds all of them"},

    {"tp", count, kLayout, "1", "Tensor parallelism; pads the vocabulary", {}, 1, kMostGpus},
    {"pp", count, kLayout, "1", "Pipeline stages", {}, 1, kMostGpus},
    {"vpp", count, kLayout, "1", "Interleaved chunks of layers on each stage", {}, 1, kMostGpus},
    {"cp", count, kLayout, "1", "Context parallelism", {}, 1, kMostGpus},
    {"ep", count, kLayout, "1", "Expert parallelism, among the data-parallel ranks; AutoEP under DeepSpeed", {}, 1, kMostExperts},
    {"sequence_parallel", flag, kLayout, "false", "Split norms and residuals over the tensor-parallel ranks"},
    {"cp_kind", choice, kLayout, "ring; ulysses for DeepSpeed and FSDP1", "How context parallelism exchanges attention's inputs", {"ring", "ulysses"}},
    {"overlap_comm", flag, kLayout, "the framework's", "Reduce gradients while the backward pass goes on"},

    {"precision", choice, kMath, "bf16; fp16 on a GPU without it", "bf16, fp16 and fp8 keep fp32 weights and moments for the optimizer; bf16_pure does not", {"bf16", "fp16", "fp32", "bf16_pure", "fp8"}},
    {"grad_dtype", choice, kMath, "follows precision; fp32 for Megatron in bf16", "The type in which gradients accumulate", {"fp32", "bf16", "fp16"}},
    {"attention", choice, kMath, "sdpa", "The attention kernel; flash is FlashAttention 2", {"sdpa", "flash", "flash3", "eager", "fused_softmax"}},
    {"kernels", choice, kMath, "eager; fused for Megatron and the native runtime", "transformers' separate operations, fused ones (Liger, Transformer Engine), or torch.compile", {"eager", "fused", "compiled"}},
    {"transformer_engine", flag, kMath, "true with fused kernels, unless attention is fused_softmax", "Under Megatron, build the layers from Transformer Engine's"},
    {"loss", choice, kMath, "hf; vocab_parallel for Megatron", "hf casts the logits to fp32; fused_linear_ce never holds them whole", {"hf", "fused_ce", "fused_linear_ce", "vocab_parallel"}},
    {"recompute", choice, kMath, "none", "Activation checkpointing: of attention's core, or of whole layers", {"none", "selective", "full"}},
    {"reentrant_checkpoint", flag, kMath, "false; true with fused_softmax or param_groups single", "Recompute as Megatron-DeepSpeed does, which frees what the auxiliary loss of DeepSpeed MoE layers would keep"},
    {"activation_offload", flag, kMath, "false", "Keep saved activations in host memory"},
    {"tiled_mlp", flag, kMath, "false", "Run each MLP on tiles of the sequence"},

    {"optimizer", choice, kUpdate, "adamw_fused", "The optimizer and its implementation", {"adamw_fused", "adamw_foreach", "adamw_loop", "adamw_8bit", "lion", "sgd"}},
    {"param_groups", choice, kUpdate, "decay; single with a DeepSpeed optimizer block", "One group of parameters, or biases and norms apart", {"single", "decay"}},
    {"lr", real, kUpdate, "5e-5", "The learning rate", {}, 0, 100},
    {"betas", reals, kUpdate, "0.9,0.999", "The decay rates of the two moments", {}, 0, 0.99999999},
    {"weight_decay", real, kUpdate, "0", "Decoupled weight decay", {}, 0, 100},
    {"grad_clip", real, kUpdate, "1", "The largest norm of the gradients; 0 is no clipping", {}, 0, 1e30},

    {"experts", choice, kExperts, "grouped", "One grouped matrix product for all experts, or a loop over them", {"grouped", "loop"}},
    {"routing_skew", real, kExperts, "1", "The busiest expert's load over the mean; 1 is even", {}, 1, kMostExperts},
    {"moe.capacity_factor", real, kExperts, "none; 1 in DeepSpeed MoE layers", "Pad every expert to this many times the mean load", {}, 0.01, kMostExperts},
    {"moe.min_capacity", count, kExperts, "4", "The least capacity of an expert, in tokens", {}, 0, kLongestSequence},
    {"moe.drop_tokens", flag, kExperts, "true", "Drop the tokens beyond an expert's capacity"},
    {"moe.max_group_size", count, kExperts, "178956971", "Elements in an optimizer group of experts; 0 is one group", {}, 0, 1e15},
    {"moe.num_experts", count, kExperts, "0", "Turn a dense model's MLPs into DeepSpeed MoE layers with this many experts", {}, 0, kMostExperts},
    {"moe.top_k", count, kExperts, "1", "Experts for each token in those layers", {}, 1, kMostExperts},
    {"moe.every", count, kExperts, "1", "Turn only the last of every so many layers", {}, 1, kMostExperts},
    {"moe.residual", flag, kExperts, "false", "Keep the dense MLP beside the experts"},

    {"lora_rank", count, kTuning, "0", "The rank of LoRA adapters on a frozen model; 0 trains the whole model", {}, 0, 1 << 14},
    {"lora_targets", names, kTuning, "all", "The linear layers that get adapters: all, attention, or module names", {"all", "attention"}},
    {"base_bits", count, kTuning, "16", "Bits of the frozen weights: 16, 8 or 4 (QLoRA)", {}, 4, 16},
    {"objective", choice, kTuning, "lm", "Language modelling, or DPO on pairs with a reference model", {"lm", "dpo"}},
  };
  // clang-format on
}

/// Turns what was given for one key into its proper value.
class KeyChecker {
 public:
  KeyChecker(const ScenarioKey& key, const Value& given, std::string_view file)
      : key_(key), given_(given), file_(file) {}

  [[nodiscard]] Value checked() const {
    switch (key_.kind) {
      case KeyKind::count:
        return count();
      case KeyKind::real:
        return real(given_);
      case KeyKind::flag:
        if (const auto flag = to_flag(given_)) return *flag;
        fail("is neither true nor false", "Give one of the two");
      case KeyKind::choice:
        return choice();
      case KeyKind::path:
        if (given_.is_text()) return given_;
        fail("is not a path", "Give it as text");
      case KeyKind::document:
        return document();
      case KeyKind::names:
        return names();
      case KeyKind::reals:
        return reals();
    }
    return {};
  }

 private:
  [[noreturn]] void fail(std::string problem, std::string remedy) const {
    throw InputError(
        {std::string(file_), std::string(key_.name), shown(given_), std::move(problem), std::move(remedy)});
  }

  [[nodiscard]] bool in_range(double number) const { return number >= key_.minimum && number <= key_.maximum; }

  [[nodiscard]] Value count() const {
    // Sizes of tensors are round in decimal, and lengths, batches and ranks in binary.
    const auto whole = to_count(given_, key_.name == "moe.max_group_size" ? Multiples::decimal : Multiples::binary);
    if (whole && in_range(static_cast<double>(*whole))) return *whole;
    fail(whole || to_number(given_).value_or(0) > key_.maximum ? "is out of range" : "is not a whole number",
         fmt::format("Give a whole number from {:.0f} to {:.0f}", key_.minimum, key_.maximum));
  }

  [[nodiscard]] Value real(const Value& value) const {
    const auto number = to_number(value);
    if (number && in_range(*number)) return *number;
    fail(number ? "is out of range" : "is not a number",
         fmt::format("Give a number from {} to {}", key_.minimum, key_.maximum));
  }

  [[nodiscard]] Value choice() const {
    const std::string typed(trimmed(shown(given_)));
    for (const std::string_view name : key_.choices) {
      if (same_name(name, typed)) return name;
    }
    const std::string_view nearest = closest_name(typed, key_.choices);
    fail("is not among " + listed(key_.choices, "and"),
         nearest.empty() ? "Use one of these" : fmt::format("Did you mean {}?", nearest));
  }

  [[nodiscard]] Value document() const {
    if (given_.is_object()) return given_;
    const std::string_view text = given_.is_text() ? trimmed(given_.as_text()) : std::string_view();
    if (text.empty()) fail("is no name, path or object", "Give one of these");
    return text.starts_with('{') ? parse_document(text, std::string(key_.name)) : Value(text);
  }

  [[nodiscard]] Value items() const {
    if (given_.is_list()) return given_;
    if (!given_.is_text()) fail("is not a list", "Give a list, or values separated by commas");
    std::string text = given_.as_text();
    std::erase_if(text, [](char letter) { return std::string_view("[]\"'").find(letter) != std::string_view::npos; });
    std::ranges::replace(text, ' ', ',');
    return Value::list_of(split(text, ','));
  }

  [[nodiscard]] Value names() const {
    Value list = items();
    if (list.items().empty() || list.items().size() > kMostNames ||
        !std::ranges::all_of(list.items(), &Value::is_text)) {
      fail("is not a list of names", fmt::format("Give {}, or up to {} names", listed(key_.choices), kMostNames));
    }
    for (const std::string_view name : key_.choices) {
      if (list.items().size() == 1 && same_name(name, list.items()[0].as_text())) return name;
    }
    return list;
  }

  [[nodiscard]] Value reals() const {
    const Value list = items();
    if (list.items().size() != 2)
      fail("is not a pair of numbers", fmt::format("Give two, as in {}", key_.default_text));
    return Value::list({real(list.items()[0]), real(list.items()[1])});
  }

  const ScenarioKey& key_;
  const Value& given_;
  std::string_view file_;
};

}  // namespace

std::span<const ScenarioKey> scenario_keys() {
  static const std::vector<ScenarioKey> kKeys = declare_keys();
  return kKeys;
}

const ScenarioKey* find_scenario_key(std::string_view name) {
  const auto keys = scenario_keys();
  const auto found = std::ranges::find(keys, name, &ScenarioKey::name);
  return found == keys.end() ? nullptr : &*found;
}

Value checked_value(const ScenarioKey& key, const Value& value, std::string_view file) {
  return KeyChecker(key, value, file).checked();
}

}  // namespace rankcast
