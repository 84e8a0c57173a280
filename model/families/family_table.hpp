// What the files of the table of families share.
#pragma once

#include <string_view>
#include <vector>

#include "model/families/dimensions.hpp"
#include "model/families/family.hpp"
#include "model/families/model_config.hpp"

namespace rankcast::family_table {

using enum TrunkPart;
using enum BlockPart;
using enum AttentionPart;
using enum MlpPart;
using enum MoePart;

inline constexpr Biases kAttentionBias{.qkv = "attention_bias", .output = "attention_bias"};
inline constexpr Biases kLlamaBiases{.qkv = "attention_bias", .output = "attention_bias", .mlp = "mlp_bias"};
inline constexpr Biases kAllBiases{.qkv = kYes, .output = kYes, .mlp = kYes, .norm = kYes};

/// The same modules under another model_type, with other defaults.
Family variant_of(Family family, std::string_view type, std::string_view prefix, std::string_view defaults);
/// An entry that is already in the table.
const Family& entry_of(const std::vector<Family>& all, std::string_view type);

PartList<AttentionPart> normed_attention(AttentionPart query_norm, AttentionPart key_norm, Condition normed = kYes);
/// Gemma 2's, with a norm before and after each sublayer.
PartList<BlockPart> sandwich_block();

void add_hybrids(std::vector<Family>& all);
void add_recent_families(std::vector<Family>& all);
void add_related_families(std::vector<Family>& all);
/// Null for a tower that is not modelled.
const Family* find_tower_family(std::string_view type);

}  // namespace rankcast::family_table
