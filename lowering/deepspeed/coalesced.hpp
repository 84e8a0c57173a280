// DeepSpeed's one way to reduce several tensors: concatenate, cast, reduce, cast back, copy back.
#pragma once

#include <span>

#include "lowering/deepspeed/engine.hpp"

namespace rankcast::zero {

struct ReducedFragment {
  Operand values;
  bool wanted = true;  // by this rank; the others keep their unreduced values
};

struct Reduction {
  GroupId group = kNone;
  Rank root = kNone;  // kNone: an all-reduce
  float scale = 1;
  Count split_above = 0;  // a message closes once it has more elements than this; 0: never
};

/// On the current stream. A lone fragment in the communication type is reduced where it lies.
void reduce_coalesced(Engine& engine, std::span<const ReducedFragment> fragments, const Reduction& reduction);

[[nodiscard]] inline bool follows(const Operand& earlier, const Operand& later) {
  return earlier.buffer == later.buffer && earlier.offset + earlier.bytes().scale == later.offset;
}

}  // namespace rankcast::zero
