// A family of decoders as data: the keys of its config.json with their defaults, and its modules in the order that
// transformers registers them. What an entry leaves out is as in Llama.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "model/architecture.hpp"

namespace rankcast {

class ModelConfig;

// clang-format off
enum class TrunkPart : std::uint8_t { tokens, positions, embedding_norm, blocks, final_norm, rotary };
enum class BlockPart : std::uint8_t { attention, mlp, before_attention, after_attention, before_mlp, after_mlp };
enum class AttentionPart : std::uint8_t { sinks, query, key, value, qkv, latent, output, head_norm_q, head_norm_k, full_norm_q, full_norm_k, plain_norm_qk };
enum class MlpPart : std::uint8_t { gate, up, gate_up, down, activation };
enum class MoePart : std::uint8_t { router, experts, shared, shared_gate };
// clang-format on

/// kYes, kNo, or the key of config.json that decides.
using Condition = std::string_view;
inline constexpr Condition kYes = "yes";
inline constexpr Condition kNo = "no";

template <class Part>
struct NamedPart {
  Part part;
  std::string_view name;
  Condition present = kYes;
};

template <class Part>
using PartList = std::vector<NamedPart<Part>>;

/// In a class name, "*" stands for Family::prefix.
struct ClassNames {
  std::string_view root = "*ForCausalLM";
  std::string_view embedding = "Embedding";
  std::string_view block = "*DecoderLayer";
  std::string_view mlp = "*MLP";
  std::string_view linear = "Linear";
  std::string_view layer_norm = "LayerNorm";
  std::string_view moe = "*SparseMoeBlock";
  std::string_view router = "*TopKRouter";
};

struct Biases {
  Condition qkv = kNo;
  Condition output = kNo;
  Condition mlp = kNo;
  Condition norm = kNo;
  Condition experts = kNo;  // and their router
  Condition head = kNo;
};

struct ExpertLayout {
  PartList<MoePart> parts;  // empty in a dense family
  RouterKind router = RouterKind::softmax_top_k;
  Condition normalize = "norm_topk_prob";
  bool transposed = false;
  bool fp32_weights = false;
};

/// A module on the way from the root to the trunk.
struct PathStep {
  std::string_view name;
  std::string_view type;
};

struct Family {
  std::string_view type;  // model_type
  std::string_view prefix;
  /// A JSON object's members. A key that is neither here nor common to all families is not read, as in transformers.
  std::string_view defaults;
  /// Pairs of the usual key and this family's name for it. A dot leads into a nested object.
  std::vector<std::pair<std::string_view, std::string_view>> spellings;
  /// Keys that are modelled at their default alone.
  std::vector<std::string_view> fixed;

  ClassNames classes;
  std::vector<PathStep> path{{"model", "*Model"}};
  PartList<TrunkPart> trunk{{TrunkPart::tokens, "embed_tokens"},
                            {TrunkPart::blocks, "layers"},
                            {TrunkPart::final_norm, "norm"},
                            {TrunkPart::rotary, "rotary_emb"}};
  /// An MLP without a name has its layers directly in the block.
  PartList<BlockPart> block{{BlockPart::attention, "self_attn"},
                            {BlockPart::mlp, "mlp"},
                            {BlockPart::before_attention, "input_layernorm"},
                            {BlockPart::before_mlp, "post_attention_layernorm"}};
  PartList<AttentionPart> attention{{AttentionPart::query, "q_proj"},
                                    {AttentionPart::key, "k_proj"},
                                    {AttentionPart::value, "v_proj"},
                                    {AttentionPart::output, "o_proj"}};
  PartList<MlpPart> mlp{{MlpPart::gate, "gate_proj"},
                        {MlpPart::up, "up_proj"},
                        {MlpPart::down, "down_proj"},
                        {MlpPart::activation, "act_fn"}};
  ExpertLayout experts;
  Biases biases;

  NormKind norm = NormKind::rms;
  Condition parallel = kNo;
  Condition alibi = kNo;
  bool scaled_embedding = false;
  Count position_offset = 0;  // rows of the position table that no position uses
  bool has_sdpa = true;       // in transformers
  bool softmax_in_fp32 = true;
  /// For what a table cannot say: may change a copy of the entry, and the config's values.
  void (*adjust)(Family&, ModelConfig&) = nullptr;
};

std::span<const Family> families();
/// Those that rankcast's own executor trains.
inline constexpr std::array<std::string_view, 7> kExecutableFamilies{"llama", "mistral", "qwen2",    "qwen3",
                                                                     "gpt2",  "mixtral", "qwen3_moe"};
/// Null for a model_type that is not modelled.
const Family* find_family(std::string_view type);

}  // namespace rankcast
