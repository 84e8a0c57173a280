#pragma once

#include "executor/backend.hpp"
#include "executor/cuda/fused_attention.hpp"

namespace rankcast {

/// Takes the GPU of this rank's place on its machine. The fused attention is tried against the reference first; if it
/// cannot be loaded or fails, the tiled attention runs instead, and describe() has a warning.
std::unique_ptr<Backend> make_cuda_backend(Job& job, const BackendOptions& options,
                                           cuda::FusedAttention (*load_fused)() = nullptr);

}  // namespace rankcast
