// Muon's orthogonalisation (torch/optim/_muon.py, _zeropower_via_newtonschulz). It is priced and never executed.
#pragma once

#include <span>
#include <vector>

#include "lowering/compose.hpp"

namespace rankcast {

/// Some of the equal matrices of a parameter, which has several if it stacks experts or fuses projections.
struct Matrices {
  LocalId parameter = kNone;
  Count count = 1;
};

/// Whether the job's optimizer takes it as whole matrices. Embeddings, the head and vectors stay with AdamW.
bool is_orthogonalised(const Scenario& scenario, const LocalParameter& parameter);
/// All that this rank's share of a parameter lies in; none where is_orthogonalised() is false.
std::vector<Matrices> matrices_of(const Scenario& scenario, const ModelGraph& graph, std::span<const LocalId> members);

/// Gathers each matrix from the ranks that have parts of it, and runs the iterations, on the device.
void orthogonalise(Lowering& lowering, std::span<const Matrices> matrices);

}  // namespace rankcast
