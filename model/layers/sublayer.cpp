#include "model/layers/sublayer.hpp"

#include <algorithm>
#include <iterator>

namespace rankcast {
namespace {

using Linears = std::vector<Linear*>;

Linears linears_in(Attention& attention) {
  Linears found{&attention.query, &attention.key, &attention.value, &attention.qkv, &attention.gate, &attention.output};
  if (auto& latent = attention.latent)
    found.insert(found.end(), {&latent->query_down, &latent->query_up, &latent->kv_down, &latent->kv_up});
  return found;
}

Linears linears_in(CompressedAttention& attention) {
  Linears found = linears_in(attention.core);
  found.insert(found.end(), {&attention.query_down, &attention.compressor.values, &attention.compressor.gate});
  return found;
}

Linears linears_in(DeltaNet& net) {
  Linears found{&net.decay_down, &net.decay_up, &net.gate_down, &net.gate_up, &net.output};
  for (Linear& projection : net.projections) found.push_back(&projection);
  return found;
}

Linears linears_in(Mamba& mamba) { return {&mamba.input, &mamba.selection, &mamba.step, &mamba.output}; }
Linears linears_in(Mamba2& mamba) { return {&mamba.input, &mamba.output}; }
Linears linears_in(ShortConvolution& mixer) { return {&mixer.input, &mixer.output}; }
Linears linears_in(Mlp& mlp) { return {&mlp.gate, &mlp.up, &mlp.gate_up, &mlp.down}; }
Linears linears_in(PerLayerInput& input) { return {&input.gate, &input.projection}; }
Linears linears_in(NgramEmbedding& ngrams) { return {&ngrams.key, &ngrams.value}; }

Linears linears_in(Moe& moe) {
  Linears found = moe.shared ? linears_in(*moe.shared) : Linears();
  found.insert(found.end(), {&moe.latent_down, &moe.latent_up});
  for (Mlp& expert : moe.separate) std::ranges::copy(linears_in(expert), std::back_inserter(found));
  return found;
}

/// The mean number of keys that a token sees, itself included, if it sees at most `most`; 0 is no limit.
double mean_earlier_keys(Count length, Count most) {
  const auto reach = static_cast<double>(most == 0 ? length : std::min(most, length));
  return reach - reach * (reach - 1) / (2 * static_cast<double>(length));
}

double mean_keys_of(const Attention& attention, Count seq_len) {
  const Count run = attention.window == 0 ? seq_len : std::min(attention.window, seq_len);
  if (!attention.causal) return static_cast<double>(run);
  if (!attention.chunked) return mean_earlier_keys(seq_len, attention.selected > 0 ? attention.selected : run);
  const auto rest = static_cast<double>(seq_len % run), length = static_cast<double>(seq_len);
  return ((length - rest) * mean_earlier_keys(run, 0) + rest * (rest + 1) / 2) / length;
}

double macs_of_keys(const Attention& attention, double attended, double indexed) {
  return attended * static_cast<double>(attention.heads * (attention.qk_dim + attention.value_dim)) +
         indexed * static_cast<double>(attention.indexer.heads * attention.indexer.head_dim);
}

double macs_in(const Attention& attention, Count seq_len) {
  const Count indexed = ceil_div(seq_len, attention.indexer.compressor.rate);
  return macs_of_keys(attention, mean_keys_of(attention, seq_len), mean_earlier_keys(indexed, 0));
}

double macs_in(const CompressedAttention& attention, Count seq_len) {
  const Attention& core = attention.core;
  const double recent = mean_earlier_keys(seq_len, core.window);
  const Count compressed = attention.compressor ? seq_len / attention.compressor.rate : 0;
  if (compressed == 0) return macs_of_keys(core, recent, 0);
  return macs_of_keys(core, recent + mean_earlier_keys(compressed, core.selected), mean_earlier_keys(compressed, 0));
}

/// The chunked form (Yang et al. 2024): three matmuls with the state, and five within the chunk.
double macs_in(const DeltaNet& net, Count) {
  return static_cast<double>(net.value_heads) *
         static_cast<double>(3 * net.key_dim * net.value_dim +
                             DeltaNet::kChunk * (3 * net.key_dim + 2 * net.value_dim));
}

/// The state is updated and read.
double macs_in(const Mamba& mamba, Count) { return static_cast<double>(2 * mamba.channels * mamba.state); }

/// The chunked form (Dao and Gu 2024): scores within the chunk, their product with the input, and the state's two.
double macs_in(const Mamba2& mamba, Count) {
  const auto channels = static_cast<double>(mamba.heads * mamba.head_dim);
  return static_cast<double>(mamba.chunk) * (static_cast<double>(mamba.groups * mamba.state) + channels) +
         2 * channels * static_cast<double>(mamba.state);
}

double macs_in(const ShortConvolution&, Count) { return 0; }
double macs_in(const Mlp&, Count) { return 0; }
double macs_in(const Moe&, Count) { return 0; }
double macs_in(const PerLayerInput&, Count) { return 0; }
double macs_in(const NgramEmbedding&, Count) { return 0; }

}  // namespace

const Attention* attention_of(const Layer& layer) {
  const auto* compressed = std::get_if<CompressedAttention>(&layer);
  return compressed != nullptr ? &compressed->core : std::get_if<Attention>(&layer);
}

ModuleId module_of(const Layer& layer) {
  if (const Attention* attention = attention_of(layer)) return attention->module;
  return std::visit(
      [](const auto& each) -> ModuleId {
        if constexpr (requires { each.module; }) return each.module;
        return kNone;
      },
      layer);
}

std::vector<const Attention*> attention_layers(const Architecture& model) {
  std::vector<const Attention*> found;
  for (const Block& block : model.blocks) {
    for (const Sublayer& sublayer : block.sublayers) {
      if (const Attention* attention = attention_of(sublayer.layer)) found.push_back(attention);
    }
  }
  return found;
}

bool has_recurrent_layers(const Architecture& model) {
  const auto is_recurrent = [](const Sublayer& sublayer) {
    return std::visit([](const auto& each) { return requires { each.convolution; }; }, sublayer.layer);
  };
  return std::ranges::any_of(model.blocks,
                             [&](const Block& block) { return std::ranges::any_of(block.sublayers, is_recurrent); });
}

std::vector<Linear*> linears_of(Layer& layer) {
  return std::visit([](auto& each) { return linears_in(each); }, layer);
}

double mixing_macs(const Layer& layer, Count seq_len) {
  return std::visit([seq_len](const auto& each) { return macs_in(each, seq_len); }, layer);
}

}  // namespace rankcast
