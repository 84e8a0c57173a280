// Matmuls that are cut up to run beside the collectives of sequence parallelism: Transformer Engine's user buffers
// (transformer_engine/common/comm_gemm_overlap/comm_gemm_overlap.cpp), and PyTorch's asynchronous tensor parallelism.
#pragma once

#include <functional>

#include "lowering/graph/tracer.hpp"

namespace rankcast::graph {

/// Launches the matmul of `rows` of the input.
using MatmulOfRows = std::function<void(Count rows, const Operand& input, const Operand& output)>;

/// split_overlap_ag: each shard is multiplied while the next arrives, so only the last one's matmul follows the gather.
/// Returns the gathered input.
Tensor multiply_while_gathering(Tracer& t, const Tensor& shard, const Tensor& output, const MatmulOfRows& multiply);

/// split_overlap_rs: each of a few parts is reduced while the next is computed. Returns this rank's rows of the sum.
Tensor multiply_while_scattering(Tracer& t, const Tensor& input, const Shape& output, const MatmulOfRows& multiply);

}  // namespace rankcast::graph
