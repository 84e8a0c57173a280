// Which family a config belongs to, and where a multimodal model keeps its language model.
#include <algorithm>
#include <array>

#include <fmt/core.h>

#include "base/error.hpp"
#include "base/quantity.hpp"
#include "base/suggest.hpp"
#include "base/text.hpp"
#include "model/families/build.hpp"

namespace rankcast {
namespace {

struct Multimodal {
  std::string_view type;
  std::string_view text_type;  // where text_config names none
  std::string_view root_class;
  std::string_view inner_class;  // empty: the whole causal model is one module
  std::string_view language_module = "language_model";
  bool ties_itself = false;  // by default, and without asking its language model
};

constexpr auto kMultimodals = std::to_array<Multimodal>({
    {"gemma3", "gemma3_text", "Gemma3ForConditionalGeneration", "Gemma3Model"},
    {"llama4", "llama4_text", "Llama4ForConditionalGeneration", ""},
    {"llava", "llama", "LlavaForConditionalGeneration", "LlavaModel"},
    {"llava_next", "llama", "LlavaNextForConditionalGeneration", "LlavaNextModel"},
    {"llava_onevision", "qwen2", "LlavaOnevisionForConditionalGeneration", "LlavaOnevisionModel"},
    {"internvl", "qwen2", "InternVLForConditionalGeneration", "InternVLModel", "language_model", true},
    {"mistral3", "mistral", "Mistral3ForConditionalGeneration", "Mistral3Model", "language_model", true},
    {"paligemma", "gemma", "PaliGemmaForConditionalGeneration", "PaliGemmaModel"},
    {"qwen2_vl", "qwen2_vl_text", "Qwen2VLForConditionalGeneration", "Qwen2VLModel"},
    {"qwen2_5_vl", "qwen2_5_vl_text", "Qwen2_5_VLForConditionalGeneration", "Qwen2_5_VLModel"},
    {"qwen3_vl", "qwen3_vl_text", "Qwen3VLForConditionalGeneration", "Qwen3VLModel"},
    {"qwen3_vl_moe", "qwen3_vl_moe_text", "Qwen3VLMoeForConditionalGeneration", "Qwen3VLMoeModel"},
    {"qwen3_5", "qwen3_5_text", "Qwen3_5ForConditionalGeneration", "Qwen3_5Model"},
    {"qwen3_5_moe", "qwen3_5_moe_text", "Qwen3_5MoeForConditionalGeneration", "Qwen3_5MoeModel"},
    {"gemma4", "gemma4_text", "Gemma4ForConditionalGeneration", "Gemma4Model"},
    {"kimi_k25", "deepseek_v3", "Kimi_K25ForConditionalGeneration", "Kimi_K25Model", "language_model", true},
    {"gemma4_unified", "gemma4_unified_text", "Gemma4UnifiedForConditionalGeneration", "Gemma4UnifiedModel"},
    {"qwen4", "qwen4_text", "Qwen4ForConditionalGeneration", "Qwen4Model"},
    {"qwen4_moe", "qwen4_moe_text", "Qwen4MoeForConditionalGeneration", "Qwen4MoeModel"},
    {"qwen4_exp", "qwen4_exp_text", "Qwen4ExpForConditionalGeneration", "Qwen4ExpModel"},
    {"minimax_m3_vl", "minimax_m3_vl_text", "MiniMaxM3SparseForConditionalGeneration", "MiniMaxM3VLModel"},
    {"glm4v", "glm4v_text", "Glm4vForConditionalGeneration", "Glm4vModel"},
    {"glm46v", "glm4v_text", "Glm46VForConditionalGeneration", "Glm46VModel"},
    {"glm4v_moe", "glm4v_moe_text", "Glm4vMoeForConditionalGeneration", "Glm4vMoeModel"},
    {"idefics3", "llama", "Idefics3ForConditionalGeneration", "Idefics3Model", "text_model"},
    {"smolvlm", "llama", "SmolVLMForConditionalGeneration", "SmolVLMModel", "text_model"},
    {"lfm2_vl", "lfm2", "Lfm2VlForConditionalGeneration", "Lfm2VlModel", "language_model", true},
    {"aya_vision", "cohere2", "AyaVisionForConditionalGeneration", "AyaVisionModel", "language_model", true},
});

std::string model_type_of(const Value& config) {
  const Value& type = config.at("model_type");
  return type.is_text() ? lower_case(trimmed(shown(type))) : std::string();
}

std::string class_of(const Value& config) {
  const std::vector<Value>& classes = config.at("architectures").items();
  return classes.empty() ? std::string() : shown(classes[0]);
}

/// By model_type, or else by class, which a fine-tune with a type of its own often keeps.
const Family* family_of(const Value& config) {
  if (const Family* family = find_family(model_type_of(config))) return family;
  if (model_type_of(config) == "kimi_k2") return find_family("deepseek_v3");
  const std::string name = class_of(config);
  for (const Family& family : families()) {
    if (name == fmt::format("{}ForCausalLM", family.prefix) || name == fmt::format("{}LMHeadModel", family.prefix)) {
      return &family;
    }
  }
  return nullptr;
}

std::string_view kind_of_unknown(const Value& config) {
  if (to_flag(config.at("is_encoder_decoder")).value_or(false)) return "encoder-decoder models are not modelled";
  if (model_type_of(config).find("bert") != std::string::npos) return "encoders are not modelled";
  return "this family is not modelled";
}

[[noreturn]] void refuse_family(const Value& config, const std::string& file) {
  const std::string type = model_type_of(config);
  if (type.empty()) {
    throw InputError(
        {file, "model_type", "", "is missing", "Give a config.json of transformers, which names its family there"});
  }
  std::vector<std::string_view> known;
  for (const Family& family : families()) known.push_back(family.type);
  for (const Multimodal& wrapper : kMultimodals) known.push_back(wrapper.type);
  const std::string slip = suggestion(type, known);
  throw InputError({file, "model_type", type, std::string(kind_of_unknown(config)),
                    (slip.starts_with("Did you mean") ? slip + " " : "") +
                        "`rankcast dry-run -- COMMAND` runs any model's own code, without a GPU"});
}

Decoder decoder_inside(const Multimodal& wrapper, const Value& config, const std::string& file) {
  // Older Qwen-VL files keep the language model's keys at the top.
  Value text = config.at("text_config").is_object() ? config.at("text_config") : config;
  if (const std::string type = model_type_of(text); type.empty() || type == wrapper.type)
    text["model_type"] = wrapper.text_type;
  const Value& tied = config.at("tie_word_embeddings");
  if (wrapper.ties_itself) text["tie_word_embeddings"] = tied.is_null() ? Value(true) : tied;
  if (!tied.is_null() && (tied == true || text.at("tie_word_embeddings").is_null())) text["tie_word_embeddings"] = tied;
  const Family* family = family_of(text);
  if (family == nullptr) refuse_family(text, file);

  Decoder decoder{.family = *family,
                  .config = std::move(text),
                  .wrapper = std::string(wrapper.type),
                  .language_module = wrapper.language_module};
  std::vector<PathStep>& path = decoder.family.path;
  if (wrapper.inner_class.empty()) {
    path.insert(path.begin(), {"language_model", family->classes.root});
    decoder.head_depth = 1;
  } else {
    path.front().name = wrapper.language_module;
    path.insert(path.begin(), {"model", wrapper.inner_class});
  }
  decoder.family.classes.root = wrapper.root_class;
  return decoder;
}

}  // namespace

Decoder find_decoder(const Value& config, const std::string& file) {
  const std::string type = model_type_of(config);
  const auto wrapper = std::ranges::find(kMultimodals, type, &Multimodal::type);
  if (wrapper != kMultimodals.end()) return decoder_inside(*wrapper, config, file);
  if (const Family* family = family_of(config)) return {.family = *family, .config = config};
  if (family_of(config.at("text_config")) == nullptr) refuse_family(config, file);
  return decoder_inside({type, "", "MultimodalForConditionalGeneration", "MultimodalModel"}, config, file);
}

}  // namespace rankcast
