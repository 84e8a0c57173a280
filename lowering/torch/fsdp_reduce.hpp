// Turns the whole gradients of FSDP's units into averaged shards, on Stream::reduce.
#pragma once

#include "lowering/torch/fsdp_unit.hpp"
#include "lowering/whole_gradients.hpp"

namespace rankcast {

class FsdpReductions {
 public:
  FsdpReductions(Lowering& lowering, const WholeGradients& gradients);

  /// Releases the unit's whole gradients. Unless `first` in its step, the result is added to the gradient shard.
  void reduce(const FsdpUnit& unit, bool first);
  /// Under no_sync, in place of reduce(). FSDP1 adds the unit's gradients to its flat one; FSDP2 keeps them as they
  /// are.
  void hold_back(const FsdpUnit& unit, bool first);
  /// The compute stream waits for every reduction.
  void finish();

 private:
  Operand concatenate(const FsdpUnit& unit);
  void release_gradients(const FsdpUnit& unit);
  Operand interleave(const FsdpUnit& unit, DType dtype);
  Operand converted(const Operand& tensor, DType dtype, StreamMask recorded_on);
  void store(const FsdpUnit& unit, const Operand& reduced, bool first);

  Lowering& lowering_;
  ProgramBuilder& builder_;
  const WholeGradients& gradients_;
  bool by_rows_;
  Operand previous_input_;  // FSDP2 keeps it until the next unit's turn
};

}  // namespace rankcast
