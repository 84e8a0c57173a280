// The part of a config.json that goes into reports. The rest may hold tokens and paths.
#include <string_view>

#include "base/document.hpp"
#include "base/text.hpp"
#include "model/families/build.hpp"
#include "model/families/model_config.hpp"
#include "model/families/towers.hpp"

namespace rankcast {
namespace {

constexpr std::string_view kKeysOfFile =
    "model_type tie_word_embeddings num_nextn_predict_layers expert_dtype "
    "vision_config.hidden_size vision_config.embed_dim vision_config.intermediate_size vision_config.num_hidden_layers "
    "vision_config.depth vision_config.model_type";

constexpr std::string_view kKeysOfQuantization =
    "quant_method quant_algo bits w_bit group_size weight_block_size load_in_4bit load_in_8bit "
    "bnb_4bit_use_double_quant "
    "config_groups.group_0.weights.num_bits config_groups.group_0.weights.group_size "
    "config_groups.group_0.weights.type "
    "config_groups.group_0.weights.symmetric modules_to_not_convert llm_int8_skip_modules ignore ignored_layers "
    "exclude_modules";

// transformers needs all of these to build the model again.
constexpr std::string_view kKeysOfRope =
    "rope_type type rope_theta factor original_max_position_embeddings low_freq_factor high_freq_factor "
    "attention_factor beta_fast beta_slow mscale mscale_all_dim truncate short_factor long_factor mrope_section";

void keep_paths(const Value& from, std::string_view paths, Value& into) {
  for (const std::string& path : split(paths, ' ')) copy_at(from, path, into);
}

void keep_quantization(const Value& config, Value& into) {
  if (const Value& block = config.at("quantization_config"); block.is_object())
    keep_paths(block, kKeysOfQuantization, into["quantization_config"] = Value::object());
}

Value decoder_keys(const Value& config, const Family& family) {
  Value kept = Value::object();
  copy_at(config, "model_type", kept);
  if (const auto& classes = config.at("architectures").items(); !classes.empty())
    kept["architectures"] = Value::list({classes.front()});
  for (const char* block : {"rope_scaling", "rope_parameters"}) {
    if (config.at(block).is_object()) keep_paths(config.at(block), kKeysOfRope, kept[block] = Value::object());
  }
  for (const std::string& path : ModelConfig(config, family, {}).written_keys()) copy_at(config, path, kept);
  keep_quantization(config, kept);
  return kept;
}

}  // namespace

Value stored_config(const Value& config) {
  const Decoder decoder = find_decoder(config, {});
  const bool nested = !decoder.wrapper.empty() && config.at("text_config").is_object();
  Value kept = nested ? Value::object({{"text_config", decoder_keys(config.at("text_config"), decoder.family)}})
                      : decoder_keys(config, decoder.family);
  for (const char* block : {"vision_config", "audio_config"}) {
    if (config.at(block).is_object()) kept[block] = Value::object();
  }
  keep_paths(config, kKeysOfFile, kept);
  keep_quantization(config, kept);
  for (const std::string& path : tower_keys(config, decoder.wrapper)) copy_at(config, path, kept);
  return kept;
}

}  // namespace rankcast
