// Gathers and releases FSDP's units, on Stream::gather.
#pragma once

#include <deque>
#include <span>
#include <vector>

#include "lowering/torch/fsdp_unit.hpp"

namespace rankcast {

class FsdpGathers {
 public:
  FsdpGathers(Lowering& lowering, std::span<const FsdpUnit> units);

  /// Starts the all-gather, unless the unit is there or on its way.
  void prefetch(std::size_t unit);
  /// After this the compute stream can read the unit.
  void require(std::size_t unit, Direction direction);
  void release(std::size_t unit);
  /// Drops the staging buffer that FSDP2 keeps in forward, so that one gather overlaps the previous copy-out.
  void drop_staging();
  /// Takes a unit as gathered by a block that is called again without being lowered again.
  void assume_gathered(std::size_t unit);

 private:
  enum class State : std::uint8_t { sharded, in_flight, gathered };
  struct Progress {
    State state = State::sharded;
    Operand staging;  // FSDP2 gathers rank by rank, then copies out tensor by tensor
    EventId arrived = kNone, consumed = kNone;
  };

  void throttle_host();
  void cast_shard_into(const FsdpUnit& unit, const Operand& destination);
  void copy_out(const FsdpUnit& unit, const Progress& progress);

  Lowering& lowering_;
  ProgramBuilder& builder_;
  std::span<const FsdpUnit> units_;
  std::vector<Progress> progress_;
  std::deque<EventId> recent_releases_;
  const Progress* lingering_ = nullptr;
};

}  // namespace rankcast
