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
enum class TrunkPart : std::uint8_t { tokens, positions, embedding_norm, project_in, per_layer_embeddings, blocks, stream_merger, final_norm, project_out, rotary };
enum class BlockPart : std::uint8_t {
  attention, mixer,  // each in the layers of its type
  mlp,               // or the experts in its place
  sole_mlp,          // the same, in the layers that have no attention or mixer
  dense_mlp, added_experts,  // side by side
  before_attention, after_attention, before_mlp, after_mlp, after_dense_mlp, before_experts, after_experts,
  attention_streams, mlp_streams, attention_scale, mlp_scale, per_layer_input, ngram_embedding };
enum class AttentionPart : std::uint8_t {
  sinks, query, gated_query, key, value, qkv, latent, output, output_gate, head_gate,
  indexer, pooled_indexer, block_indexer,
  head_norm_q, head_norm_k, full_norm_q, full_norm_k, each_head_norm_q, each_head_norm_k, plain_norm_qk, plain_norm_v };
enum class MlpPart : std::uint8_t { gate, up, gate_up, down, activation };
enum class MoePart : std::uint8_t { router, normed_router, score_bias, router_bias, block_bias, experts, ungated_experts, shared, shared_gate, latent_down, latent_up };
enum class MixerKind : std::uint8_t { delta_net, packed_delta_net, split_delta_net, kimi_delta, mamba, normed_mamba, plain_normed_mamba, mamba2, short_convolution };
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
  std::string_view attention = "*Attention";
  std::string_view mixer = "*Mixer";
  std::string_view mlp = "*MLP";
  std::string_view linear = "Linear";
  std::string_view layer_norm = "LayerNorm";
  std::string_view rms_norm = "*RMSNorm";
  std::string_view plain_norm = "*L2Norm";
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
  bool fp32_router = false;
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
  std::string_view shared_defaults;  // with the entries that this one is a variant of; `defaults` win
  /// Pairs of the usual key and this family's name for it. A dot leads into a nested object.
  std::vector<std::pair<std::string_view, std::string_view>> spellings;
  /// Keys of its published configs that transformers ignores too, each between spaces.
  std::string_view idle_keys;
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
  MixerKind mixer = MixerKind::mamba2;  // where `block` lists one
  ExpertLayout experts;
  Biases biases;

  NormKind norm = NormKind::rms;
  Condition scaled_norms = kYes;
  Condition norms_first = kYes;  // else a block norms the stream after each sum
  Condition parallel = kNo;
  Condition alibi = kNo;
  bool scaled_embedding = false;
  Count position_offset = 0;  // rows of the position table that no position uses
  bool has_sdpa = true;       // in transformers
  bool has_flash = true;
  bool softmax_in_fp32 = true;
  /// For what a table cannot say: may change a copy of the entry, and the config's values.
  void (*adjust)(Family&, ModelConfig&) = nullptr;
  /// The same for one layer, on a copy of the values. It may set `layer_type`, for a config without `layer_types`.
  void (*adjust_layer)(ModelConfig&, Count layer) = nullptr;
};

std::span<const Family> families();
/// Those that rankcast's own executor trains.
inline constexpr std::array<std::string_view, 8> kExecutableFamilies{"llama", "mistral", "qwen2",     "qwen3",
                                                                     "gpt2",  "mixtral", "qwen2_moe", "qwen3_moe"};
/// Null for a model_type that is not modelled.
const Family* find_family(std::string_view type);

}  // namespace rankcast
