#pragma once

#include <cstdint>

#include "program/ids.hpp"

namespace rankcast {

/// Operands are the input, then the output; either may lie within the other as NCCL allows.
enum class CollectiveKind : std::uint8_t {
  all_reduce,
  all_gather,
  reduce_scatter,
  all_to_all,
  reduce,     // only the root's output is written
  broadcast,  // one operand
  send,       // one operand, on a link
  receive,    // one operand, on a link
  shift,      // each member sends to the next, in a ring
};

struct Collective {
  CollectiveKind kind = CollectiveKind::all_reduce;
  GroupId group = kNone;
  bool maximum = false;  // else a reduction sums
  Rank root = 0;         // index in the group
  // An uneven all-to-all: each vector has an equal number of counts for every member, in rows of `row_elements`.
  CountsId sent = kNone, received = kNone;
  Count row_elements = 0;
};

}  // namespace rankcast
