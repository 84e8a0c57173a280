// An encoder beside the decoder, whose results stand in for the embeddings of some tokens.
#pragma once

#include <variant>
#include <vector>

#include "model/layers/sublayer.hpp"

namespace rankcast {

/// The mean of each `patches` rows.
struct Pooling {
  Count patches = 1;
};

/// From a tower's width to the decoder's. A norm or linear layer that is wider than its input merges rows.
using Projector = std::vector<std::variant<Norm, Linear, Activation, Pooling, Mlp>>;

/// Qwen3-VL projects the results of some blocks too, and adds them to the stream after the decoder's first blocks.
struct TowerTap {
  Count block = 0;
  Projector projector;
};

/// A vision transformer. One that takes sound has only `module` and `parameters`: it is counted, and never run.
struct Tower {
  ModuleId module = kNone;
  std::vector<ParameterId> parameters;  // with those of its projectors
  Count width = 0;
  Count own_patches = 0;  // of an image of the size that it was made for; 0: it takes any size
  Count patches_in_token = 1;
  bool rotates_in_fp32 = false;

  Norm pixel_norm, patch_norm;  // before and after:
  Linear patch_embedding;       // a convolution whose stride is its kernel
  std::vector<ParameterId> position_tables;
  Norm first_norm;
  std::vector<Block> blocks;
  Count used_blocks = 0;  // LLaVA reads the last block but one
  Norm last_norm;
  Projector projector;
  std::vector<TowerTap> taps;
};

/// Null where the model has none.
const Tower* vision_tower(const Architecture& model);
/// `stated` if it is above 0, in whole tokens. A tower that takes any size gets 256 tokens.
Count patches_in_image(const Tower& tower, Count stated);
/// In the forward pass over one image.
double tower_macs(const Tower& tower, Count patches);
Count tower_parameter_count(const Architecture& model);

}  // namespace rankcast
