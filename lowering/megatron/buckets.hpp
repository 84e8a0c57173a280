// Megatron-Core's contiguous weight and gradient buffers, cut into the buckets that it reduces and gathers.
#pragma once

#include <vector>

#include "lowering/trained_shard.hpp"

namespace rankcast {

struct MegatronBucket {
  std::int32_t chunk = 0;
  GroupId replicas = kNone;
  std::vector<FlatEntry> entries;
  Operand weights, gradients;
  std::vector<Matrices> owned_matrices;       // under Muon
  Count owned_first = 0, owned_elements = 0;  // all of it, without the distributed optimizer

  [[nodiscard]] Operand owned(const Operand& whole) const { return whole.slice(owned_first, owned_elements); }
};

/// By LocalId, whether a matmul reads the parameter in fp8, so that Transformer Engine keeps it quantised.
std::vector<bool> quantised_parameters(const ModelGraph& graph, const Program& program);

/// Allocates the buffers of all trainable parameters. Buckets are listed in the order in which backward fills them.
std::vector<MegatronBucket> allocate_megatron_buckets(Lowering& lowering);

}  // namespace rankcast
