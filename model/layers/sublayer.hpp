// A block is a list of sublayers. Whatever handles layers visits `Layer` with one overload for each kind, so the
// compiler lists what a new kind lacks. docs/models.md has the recipe.
#pragma once

#include <cstdint>
#include <variant>
#include <vector>

#include "model/architecture.hpp"
#include "model/layers/attention.hpp"

namespace rankcast {

using Layer = std::variant<Attention, Mlp, Moe>;

/// stream + after(layer(before(stream))). Norms that a family lacks are absent.
struct Sublayer {
  Layer layer;
  Norm before, after;
  /// It reads the same stream as the sublayer before it, through that one's norm if it has none of its own, and their
  /// results are summed (Falcon).
  bool beside = false;
};

/// The decoder's layers of one kind, first to last.
template <class Kind>
std::vector<const Kind*> layers_of_kind(const Architecture& model) {
  std::vector<const Kind*> found;
  for (const Block& block : model.blocks) {
    for (const Sublayer& sublayer : block.sublayers) {
      if (const Kind* layer = std::get_if<Kind>(&sublayer.layer)) found.push_back(layer);
    }
  }
  return found;
}

/// Those that take adapters and may be quantised; some may be absent. Routers and stacked experts are not among them.
std::vector<Linear*> linears_of(Layer& layer);

/// The multiply-accumulates that one token of a sequence costs in the forward pass, apart from matmuls with weights.
double mixing_macs(const Layer& layer, Count seq_len);

}  // namespace rankcast
