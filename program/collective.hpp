#pragma once

#include <array>
#include <cstdint>

#include "base/named.hpp"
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

/// Whose kernels carry it. The token exchanges of DeepEP and HybridEP are all-to-alls.
enum class Transport : std::uint8_t { nccl, deepep, hybridep };

/// Which way the tokens of a mixture of experts travel. The gradient of a dispatch is a combine, and the reverse.
enum class TokenLeg : std::uint8_t { none, dispatch, combine };

constexpr auto names_of(CollectiveKind) {
  using enum CollectiveKind;
  return std::to_array<Named<CollectiveKind>>({{all_reduce, "all_reduce"},
                                               {all_gather, "all_gather"},
                                               {reduce_scatter, "reduce_scatter"},
                                               {all_to_all, "all_to_all"},
                                               {reduce, "reduce"},
                                               {broadcast, "broadcast"},
                                               {send, "send"},
                                               {receive, "receive"},
                                               {shift, "shift"}});
}

struct Collective {
  CollectiveKind kind = CollectiveKind::all_reduce;
  GroupId group = kNone;
  bool maximum = false;  // else a reduction sums
  Rank root = 0;         // index in the group
  // An uneven all-to-all: each vector has an equal number of counts for every member, in rows of `row_elements`.
  CountsId sent = kNone, received = kNone;
  Count row_elements = 0;

  TokenLeg leg = TokenLeg::none;
  Transport transport = Transport::nccl;
  std::int32_t multiprocessors = 0;  // that its kernel holds while it runs; 0: as many as NCCL takes
  // The shares of the larger operand that are left when a token goes once to each rank, or to each NVLink domain.
  float rank_share = 1, domain_share = 1;
};

constexpr auto names_of(Transport) {
  using enum Transport;
  return std::to_array<Named<Transport>>({{nccl, "nccl"}, {deepep, "deepep"}, {hybridep, "hybridep"}});
}

constexpr auto names_of(TokenLeg) {
  using enum TokenLeg;
  return std::to_array<Named<TokenLeg>>({{none, "none"}, {dispatch, "dispatch"}, {combine, "combine"}});
}

}  // namespace rankcast
