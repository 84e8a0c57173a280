// An encoder beside the decoder, whose results stand in for the embeddings of some tokens.
#pragma once

#include <vector>

#include "model/layers/sublayer.hpp"

namespace rankcast {

struct Tower {
  ModuleId module = kNone;
  std::vector<Block> blocks;
};

}  // namespace rankcast
