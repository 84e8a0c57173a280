#include "model/layers/sublayer.hpp"

#include <algorithm>
#include <iterator>

namespace rankcast {
namespace {

using Linears = std::vector<Linear*>;

Linears linears_in(Attention& attention) {
  Linears found{&attention.query, &attention.key, &attention.value, &attention.qkv, &attention.output};
  if (auto& latent = attention.latent)
    found.insert(found.end(), {&latent->query_down, &latent->query_up, &latent->kv_down, &latent->kv_up});
  return found;
}

Linears linears_in(Mlp& mlp) { return {&mlp.gate, &mlp.up, &mlp.gate_up, &mlp.down}; }

Linears linears_in(Moe& moe) {
  Linears found = moe.shared ? linears_in(*moe.shared) : Linears();
  found.insert(found.end(), {&moe.latent_down, &moe.latent_up});
  for (Mlp& expert : moe.separate) std::ranges::copy(linears_in(expert), std::back_inserter(found));
  return found;
}

double macs_in(const Attention& attention, Count seq_len) {
  const auto reach = static_cast<double>(attention.window == 0 ? seq_len : std::min(attention.window, seq_len));
  const double mean_keys = reach - reach * (reach - 1) / (2 * static_cast<double>(seq_len));
  return mean_keys * static_cast<double>(attention.heads * (attention.qk_dim + attention.value_dim));
}

double macs_in(const Mlp&, Count) { return 0; }
double macs_in(const Moe&, Count) { return 0; }

}  // namespace

std::vector<Linear*> linears_of(Layer& layer) {
  return std::visit([](auto& each) { return linears_in(each); }, layer);
}

double mixing_macs(const Layer& layer, Count seq_len) {
  return std::visit([seq_len](const auto& each) { return macs_in(each, seq_len); }, layer);
}

}  // namespace rankcast
