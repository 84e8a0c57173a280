// The recurrent mixers, with their packages' fused kernels or transformers' fallback, and what they share.
#pragma once

#include "lowering/graph/tracer.hpp"
#include "model/layers/mixers.hpp"

namespace rankcast::graph {

Tensor mix(Tracer& t, const Tensor& x, const DeltaNet& net);
Tensor mix(Tracer& t, const Tensor& x, const Mamba& mamba);
Tensor mix(Tracer& t, const Tensor& x, const Mamba2& mamba);
Tensor mix(Tracer& t, const Tensor& x, const ShortConvolution& mixer);

/// A fallback's loop has at most this many turns; beyond that, one turn stands for several.
inline constexpr Count kMostScanTurns = 128;

inline bool fuses_scans(const Tracer& t) { return t.scenario.mixer_kernels == MixerKernels::fused; }

/// How a rank takes part in one mixer. Under context parallelism it scans whole sequences for some of the heads
/// (megatron/core/ssm/mamba_context_parallel.py).
class MixerShare {
 public:
  /// A mixer that is not `split` over tensor-parallel ranks runs whole on each.
  MixerShare(Tracer& tracer, bool split);

  const Count batch, length;  // of the scan

  /// Of heads or channels, those that this rank projects, and those that it scans. At least one.
  [[nodiscard]] Count projected(Count whole) const { return ceil_div(whole, tp_); }
  [[nodiscard]] Count scanned(Count whole) const { return ceil_div(whole, tp_ * t_.scenario.cp); }
  [[nodiscard]] Count tokens() const { return batch * length; }
  /// With each sequence padded to whole chunks.
  [[nodiscard]] Count padded_tokens(Count chunk) const { return batch * round_up(length, chunk); }

  /// The input that the projections share.
  [[nodiscard]] Tensor enter(const Tensor& x) const;
  [[nodiscard]] Tensor project_in(const Tensor& entered, const Linear& layer, const char* name) const;
  [[nodiscard]] Tensor project_out(const Tensor& y, const Linear& layer) const;
  /// From this rank's tokens to `width` columns of all tokens, and back.
  [[nodiscard]] Tensor to_heads(const Tensor& x, Count width) const;
  [[nodiscard]] Tensor to_sequence(const Tensor& y) const;

 private:
  Tracer& t_;
  bool split_;
  Count tp_;
};

Tensor convolve(Tracer& t, const Tensor& x, const Convolution& convolution, bool activates);

// What the fallbacks are written with.

/// A copy with `rows` rows, as F.pad makes even where it adds nothing.
Tensor pad_rows(Tracer& t, const Tensor& x, Count rows);
Tensor cumulative_sum(Tracer& t, const Tensor& x);
/// Each value of a chunk against each other: `x` made `chunk` times as wide, as a view that is expanded and then used.
Tensor against_chunk(Tracer& t, const Tensor& x, Count chunk, const char* name);
/// `batch` matmuls of m x k by k x n, in 16 bits under autocast.
Tensor multiply_matrices(Tracer& t, const Tensor& a, const Tensor& b, const kernel::Matmul& form, const char* name);

}  // namespace rankcast::graph
