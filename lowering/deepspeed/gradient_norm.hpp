// What precedes an update: the scan for overflow and the global norm, with the temporaries that DeepSpeed makes.
#pragma once

#include <vector>

#include "lowering/deepspeed/engine.hpp"

namespace rankcast::zero {

class GradientNorm {
 public:
  explicit GradientNorm(Engine& engine) : engine_(engine) {}

  /// Each part has its own sum of squares, which is summed over the ranks of its role.
  void start(std::vector<GroupRole> parts);
  /// PyTorch takes the norm of a copy in `widened`. `share` is 1 over the number of ranks in the part's role that add
  /// the same values.
  void add(std::size_t part, LocalId parameter, const Operand& gradient, DType widened, float share = 1);
  /// As ZeRO-3 does under offload, with the fp64 copy bounded.
  void add_in_slices(std::size_t part, LocalId parameter, const Operand& gradient);
  /// Turns the sums into the clip factor and clears them. With offload the host waits for that factor.
  void finish();
  /// The factor, in the memory that holds `state`.
  [[nodiscard]] Operand clip_factor(const Operand& state) const;

  /// Tensor.item() on a result of this class.
  void read_result();
  /// isnan, isinf and their union over an fp32 copy: 11 bytes an element.
  void scan_with_masks(const Operand& gradient);
  /// The sum of an fp32 copy, which the host reads.
  void scan_by_sum(const Operand& gradient);
  /// isinf, then isnan.
  void scan_in_place(const Operand& gradients);
  /// The ranks agree on whether any scan found an overflow, and the host reads the answer.
  void agree_on_overflow();

 private:
  Engine& engine_;
  std::vector<GroupRole> parts_;
  Operand sums_;  // of each part, then their total
  Operand factor_, host_factor_, overflow_;
};

}  // namespace rankcast::zero
