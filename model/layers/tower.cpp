#include "model/layers/tower.hpp"

namespace rankcast {
namespace {

/// For one patch.
double projector_macs(const Projector& projector, Count width) {
  double macs = 0;
  double rows = 1;
  for (const auto& step : projector) {
    if (const auto* pooling = std::get_if<Pooling>(&step)) rows /= static_cast<double>(pooling->patches);
    if (const auto* linear = std::get_if<Linear>(&step)) {
      rows *= static_cast<double>(width) / static_cast<double>(linear->in);
      macs += rows * static_cast<double>(linear->in * linear->out);
      width = linear->out;
    }
    if (const auto* mlp = std::get_if<Mlp>(&step)) {
      for (const Linear& part : {mlp->gate, mlp->up, mlp->gate_up, mlp->down})
        macs += rows * static_cast<double>(part.in * part.out);
    }
  }
  return macs;
}

}  // namespace

const Tower* vision_tower(const Architecture& model) {
  return !model.towers.empty() && model.towers.front().patch_embedding ? &model.towers.front() : nullptr;
}

Count patches_in_image(const Tower& tower, Count stated) {
  constexpr Count kUsualTokens = 256;
  const Count own = tower.own_patches > 0 ? tower.own_patches : kUsualTokens * tower.patches_in_token;
  return round_up(stated > 0 ? stated : own, tower.patches_in_token);
}

double tower_macs(const Tower& tower, Count patches) {
  double macs =
      static_cast<double>(tower.patch_embedding.in * tower.width) + projector_macs(tower.projector, tower.width);
  for (const TowerTap& tap : tower.taps) macs += projector_macs(tap.projector, tower.width);
  for (const Block& block : tower.blocks) {
    for (Sublayer sublayer : block.sublayers) {
      macs += mixing_macs(sublayer.layer, patches);
      for (const Linear* linear : linears_of(sublayer.layer)) macs += static_cast<double>(linear->in * linear->out);
    }
  }
  return macs * static_cast<double>(patches);
}

Count tower_parameter_count(const Architecture& model) {
  Count count = 0;
  for (const Tower& tower : model.towers) {
    for (const ParameterId id : tower.parameters) count += model.parameters[id].elements();
  }
  return count;
}

}  // namespace rankcast
