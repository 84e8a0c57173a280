// What a rank uses in a steady step: predicted by the simulator and measured by the executor, in the same terms.
#pragma once

#include <array>

#include "program/program.hpp"

namespace rankcast {

/// Requested device bytes, counted in host order.
struct TensorBytes {
  Bytes at_rest = 0, forward = 0, backward = 0, step = 0, peak = 0;
  Bytes generation = 0, scoring = 0;  // of RL; 0 in other jobs
  bool operator==(const TensorBytes&) const = default;
};

/// Bytes are those of the whole message: an all-gather's output, otherwise the input.
struct Traffic {
  Count calls = 0;
  Bytes bytes = 0;
  bool operator==(const Traffic&) const = default;
};

/// The kinds up to CollectiveKind::send. A shift counts as a send, and a receive not at all.
inline constexpr std::size_t kCountedCollectives = 7;

struct RankUsage {
  TensorBytes tensor_bytes;
  std::array<Bytes, kTierCount> tier_peaks{};  // requested bytes
  std::array<Traffic, kCountedCollectives> collectives{};
  bool operator==(const RankUsage&) const = default;

  void count(CollectiveKind kind, Bytes bytes) {
    if (kind == CollectiveKind::receive) return;
    Traffic& traffic =
        collectives[static_cast<std::size_t>(kind == CollectiveKind::shift ? CollectiveKind::send : kind)];
    ++traffic.calls;
    traffic.bytes += bytes;
  }
};

}  // namespace rankcast
