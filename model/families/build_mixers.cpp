// The modules of the recurrent mixers, whose names the families share.
#include <fmt/core.h>

#include "model/families/part_builder.hpp"

namespace rankcast {
namespace {

constexpr Count kMaxTaps = 1024;
constexpr Count kMaxStateSide = 1 << 14;  // of a head, a state or a chunk, which are multiplied with one another

Convolution convolution(const PartBuilder& b, ModuleId parent, std::string_view name, Count channels,
                        std::string_view taps, Condition bias) {
  Convolution result{
      .module = b.module(parent, name, "Conv1d"), .channels = channels, .taps = b.config.size(taps, kMaxTaps)};
  result.weight = b.parameter(result.module, "weight", {channels, 1, result.taps}, ParameterRole::matrix);
  if (b.config.holds(bias)) result.bias = b.parameter(result.module, "bias", {channels}, ParameterRole::bias);
  return result;
}

Norm gated_norm(const PartBuilder& b, ModuleId parent, std::string_view name, Count width) {
  Norm norm{.module = b.module(parent, name, "*RMSNormGated"), .width = width};
  norm.weight = b.parameter(norm.module, "weight", {width}, ParameterRole::norm_scale);
  return norm;
}

void require_whole_groups(const ModelConfig& config, std::string_view key, Count groups, Count heads) {
  if (heads % groups != 0)
    config.refuse(key, fmt::format("does not divide the {} heads", heads), "Give a divisor of that number");
}

DeltaNet sized_delta_net(const PartBuilder& b, ModuleId module) {
  DeltaNet net{.module = module,
               .key_heads = b.config.size("linear_num_key_heads", kMaxHeads),
               .value_heads = b.config.size("linear_num_value_heads", kMaxHeads),
               .key_dim = b.config.size("linear_key_head_dim", kMaxStateSide),
               .value_dim = b.config.size("linear_value_head_dim", kMaxStateSide)};
  require_whole_groups(b.config, "linear_num_key_heads", net.key_heads, net.value_heads);
  return net;
}

/// modeling_qwen3_5.py and modeling_qwen3_next.py, GatedDeltaNet. The second packs four projections into two.
DeltaNet gated_delta_net(const PartBuilder& b, ModuleId module, bool packed) {
  DeltaNet net = sized_delta_net(b, module);
  const Count values = net.value_heads * net.value_dim, mixed = 2 * net.key_heads * net.key_dim + values;
  const auto project = [&](std::string_view name, Count out) {
    net.projections.push_back(b.linear(module, name, b.hidden, out));
  };
  net.decay_bias = b.parameter(module, "dt_bias", {net.value_heads}, ParameterRole::bias);
  net.decay_rate = b.parameter(module, "A_log", {net.value_heads}, ParameterRole::matrix);
  net.convolution = convolution(b, module, "conv1d", mixed, "linear_conv_kernel_dim", kNo);
  if (packed) {
    project("in_proj_qkvz", mixed + values);
    project("in_proj_ba", 2 * net.value_heads);
  }
  net.norm = gated_norm(b, module, "norm", net.value_dim);
  net.output = b.linear(module, "out_proj", values, b.hidden);
  if (packed) return net;
  project("in_proj_qkv", mixed);
  project("in_proj_z", values);
  project("in_proj_b", net.value_heads);
  project("in_proj_a", net.value_heads);
  return net;
}

/// modeling_olmo_hybrid.py, OlmoHybridGatedDeltaNet.
DeltaNet split_delta_net(const PartBuilder& b, ModuleId module) {
  DeltaNet net = sized_delta_net(b, module);
  const Count keys = net.key_heads * net.key_dim, values = net.value_heads * net.value_dim;
  const auto projection = [&](std::string_view name, Count out) { return b.linear(module, name, b.hidden, out); };
  net.decay_rate = b.parameter(module, "A_log", {net.value_heads}, ParameterRole::matrix);
  net.decay_bias = b.parameter(module, "dt_bias", {net.value_heads}, ParameterRole::bias);
  net.projections = {projection("q_proj", keys), projection("k_proj", keys), projection("v_proj", values)};
  const Linear decay = projection("a_proj", net.value_heads), strength = projection("b_proj", net.value_heads);
  net.projections.insert(net.projections.end(), {projection("g_proj", values), strength, decay});
  net.output = b.linear(module, "o_proj", values, b.hidden);
  net.convolution = convolution(b, module, "conv1d", 2 * keys + values, "linear_conv_kernel_dim", kNo);
  net.norm = gated_norm(b, module, "o_norm", net.value_dim);
  return net;
}

/// modeling_kimi_linear.py, KimiLinearDeltaAttention.
DeltaNet kimi_delta_attention(const PartBuilder& b, ModuleId module) {
  const Count heads = b.config.size("linear_num_heads", kMaxHeads);
  const Count head_dim = b.config.size("linear_head_dim", kMaxStateSide), width = heads * head_dim;
  DeltaNet net{module, heads, heads, head_dim, head_dim};
  for (const char* name : {"q_proj", "k_proj", "v_proj"})
    net.projections.push_back(b.linear(module, name, b.hidden, width));
  net.convolution = convolution(b, module, "conv1d", 3 * width, "linear_conv_kernel_dim", kNo);
  const ModuleId forget = b.module(module, "forget_gate", "*ForgetGate");
  net.decay_bias = b.parameter(forget, "dt_bias", {width}, ParameterRole::bias);
  net.decay_rate = b.parameter(forget, "A_log", {1, 1, heads, 1}, ParameterRole::matrix);
  net.decay_down = b.linear(forget, "f_a_proj", b.hidden, head_dim);
  net.decay_up = b.linear(forget, "f_b_proj", head_dim, width);
  net.projections.push_back(b.linear(module, "b_proj", b.hidden, heads));
  net.gate_down = b.linear(module, "g_a_proj", b.hidden, head_dim);
  net.gate_up = b.linear(module, "g_b_proj", head_dim, width);
  net.norm = gated_norm(b, module, "o_norm", head_dim);
  net.output = b.linear(module, "o_proj", width, b.hidden);
  return net;
}

Count mamba_channels(const PartBuilder& b) {
  const auto expanded = static_cast<Count>(b.config.real_or("mamba_expand", 2, 64) * static_cast<double>(b.hidden));
  const Count channels = b.config.size_or("mamba_d_ssm", expanded);
  if (channels == 0) b.config.refuse("mamba_expand", "leaves the mixer no channels", "Give 1 or more");
  return channels;
}

Count size_or_auto(const ModelConfig& config, std::string_view key, Count automatic) {
  return config.at(key) == "auto" ? automatic : config.size(key);
}

/// modeling_mamba.py, MambaMixer. Jamba and Falcon Mamba add norms, the second without parameters.
Mamba first_mamba(const PartBuilder& b, ModuleId module, MixerKind kind) {
  Mamba mamba{.module = module, .channels = mamba_channels(b), .state = b.config.size("mamba_d_state", kMaxStateSide)};
  const Count rank = size_or_auto(b.config, "mamba_dt_rank", ceil_div(b.hidden, 16));
  mamba.decay_rate = b.parameter(module, "A_log", {mamba.channels, mamba.state}, ParameterRole::matrix);
  mamba.skip = b.parameter(module, "D", {mamba.channels}, ParameterRole::matrix);
  mamba.convolution = convolution(b, module, "conv1d", mamba.channels, "mamba_d_conv", "mamba_conv_bias");
  mamba.input = b.linear(module, "in_proj", b.hidden, 2 * mamba.channels, "mamba_proj_bias");
  mamba.selection = b.linear(module, "x_proj", mamba.channels, rank + 2 * mamba.state);
  mamba.step = b.linear(module, "dt_proj", rank, mamba.channels, kYes);
  mamba.output = b.linear(module, "out_proj", mamba.channels, b.hidden, "mamba_proj_bias");
  if (kind == MixerKind::mamba) return mamba;
  const auto norm = [&](std::string_view name, Count width) {
    return kind == MixerKind::normed_mamba ? b.norm(module, name, width) : b.plain_norm(module, name, width);
  };
  mamba.step_norm = norm("dt_layernorm", rank);
  mamba.b_norm = norm("b_layernorm", mamba.state);
  mamba.c_norm = norm("c_layernorm", mamba.state);
  return mamba;
}

/// modeling_bamba.py, BambaMixer.
Mamba2 second_mamba(const PartBuilder& b, ModuleId module) {
  const ModelConfig& config = b.config;
  const Count channels = mamba_channels(b), heads = config.size("mamba_n_heads", kMaxHeads);
  Mamba2 mamba{.module = module,
               .heads = heads,
               .head_dim = size_or_auto(config, "mamba_d_head", channels / heads),
               .groups = config.size("mamba_n_groups", heads),
               .state = config.size("mamba_d_state", kMaxStateSide),
               .chunk = config.size("mamba_chunk_size", kMaxStateSide)};
  require_whole_groups(config, "mamba_n_groups", mamba.groups, heads);
  if (heads * mamba.head_dim != channels) {
    config.refuse("mamba_n_heads", fmt::format("heads of {} do not make the {} channels", mamba.head_dim, channels),
                  "Make heads times their size equal the expanded width");
  }
  const Count mixed = channels + 2 * mamba.groups * mamba.state;
  mamba.step_bias = b.parameter(module, "dt_bias", {heads}, ParameterRole::bias);
  mamba.decay_rate = b.parameter(module, "A_log", {heads}, ParameterRole::matrix);
  mamba.skip = b.parameter(module, "D", {heads}, ParameterRole::matrix);
  mamba.convolution = convolution(b, module, "conv1d", mixed, "mamba_d_conv", "mamba_conv_bias");
  mamba.input = b.linear(module, "in_proj", b.hidden, channels + mixed + heads, "mamba_proj_bias");
  if (!config.knows("mamba_rms_norm") || config.holds("mamba_rms_norm"))
    mamba.norm = gated_norm(b, module, "norm", channels);
  mamba.output = b.linear(module, "out_proj", channels, b.hidden,
                          config.knows("projectors_bias") ? "projectors_bias" : "mamba_proj_bias");
  return mamba;
}

/// modeling_lfm2.py, Lfm2ShortConv.
ShortConvolution short_convolution(const PartBuilder& b, ModuleId module) {
  ShortConvolution mixer{.module = module};
  mixer.convolution = convolution(b, module, "conv", b.hidden, "conv_L_cache", "conv_bias");
  mixer.input = b.linear(module, "in_proj", b.hidden, 3 * b.hidden, "conv_bias");
  mixer.output = b.linear(module, "out_proj", b.hidden, b.hidden, "conv_bias");
  return mixer;
}

Count next_prime(Count after) {
  const auto is_prime = [](Count number) {
    for (Count divisor = 2; divisor * divisor <= number; ++divisor) {
      if (number % divisor == 0) return false;
    }
    return number > 1;
  };
  Count number = after + 1;
  while (!is_prime(number)) ++number;
  return number;
}

}  // namespace

/// modeling_qwen4_exp.py, Qwen4ExpTextPLELayer. Each head of each such layer has its own prime number of rows.
NgramEmbedding build_ngram_embedding(const PartBuilder& b, ModuleId block, std::string_view name, Count earlier) {
  constexpr Count kLongestNgram = 8, kMostHeads = 32, kMostTables = 8, kMostRows = Count{1} << 28;
  const ModelConfig& config = b.config;
  if (earlier >= kMostTables)
    config.refuse("ple_layer_ids", fmt::format("is past the limit of {} layers", kMostTables), "Give fewer");
  const Count heads = (config.size("ngram_size", kLongestNgram) - 1) * config.size("heads_per_ngram", kMostHeads);
  const Count width = config.size_or("ple_embed_dim", b.hidden), streams = config.size("hc_mult") * b.hidden;
  if (heads == 0 || width % heads != 0)
    config.refuse("ngram_size", fmt::format("makes {} heads, which do not share {} values", heads, width), "Check it");
  Count rows = 0, prime = config.size("ngram_vocab_size_base", kMostRows) - 1;
  for (Count head = 0; head < (earlier + 1) * heads; ++head) {
    prime = next_prime(prime);
    if (head >= earlier * heads) rows += prime;
  }
  rows = round_up(rows, config.size("make_ngram_vocab_size_divisible_by"));

  NgramEmbedding ngrams{.module = b.module(block, name, "*PLELayer")};
  const ModuleId table = b.module(ngrams.module, "ple_embedding.ngram_embedding", "Embedding");
  ngrams.table = {table, b.parameter(table, "weight", {rows, width / heads}, ParameterRole::embedding), rows};
  ngrams.key = b.linear(ngrams.module, "key_proj", width, streams);
  ngrams.value = b.linear(ngrams.module, "value_proj", width, b.hidden);
  ngrams.key_norm = b.norm(ngrams.module, "norm_key", streams);
  ngrams.query_norm = b.norm(ngrams.module, "norm_query", streams);
  ngrams.convolution_norm = b.norm(ngrams.module, "norm_conv", streams);
  ngrams.convolution = convolution(b, ngrams.module, "conv1d", streams, "ple_conv_kernel_size", kNo);
  return ngrams;
}

Layer build_mixer(const PartBuilder& b, ModuleId block, std::string_view name) {
  const ModuleId module = b.module(block, name, b.family.classes.mixer);
  switch (const MixerKind kind = b.family.mixer) {
    case MixerKind::delta_net:
    case MixerKind::packed_delta_net:
      return gated_delta_net(b, module, kind == MixerKind::packed_delta_net);
    case MixerKind::split_delta_net:
      return split_delta_net(b, module);
    case MixerKind::kimi_delta:
      return kimi_delta_attention(b, module);
    case MixerKind::mamba:
    case MixerKind::normed_mamba:
    case MixerKind::plain_normed_mamba:
      return first_mamba(b, module, kind);
    case MixerKind::mamba2:
      return second_mamba(b, module);
    case MixerKind::short_convolution:
      break;
  }
  return short_convolution(b, module);
}

}  // namespace rankcast
