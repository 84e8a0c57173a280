#include "model/resolution/checkpoint.hpp"

#include <algorithm>
#include <initializer_list>
#include <string>

#include <fmt/core.h>

#include "base/document.hpp"
#include "base/quantity.hpp"
#include "base/text.hpp"
#include "model/families/build.hpp"
#include "model/families/model_config.hpp"

namespace rankcast {
namespace {

/// 0 where the block states none of them, or no size that a model could have.
Count first_size(const Value& block, std::initializer_list<std::string_view> paths, Count most = kMaxDimension) {
  for (const std::string_view path : paths) {
    if (const Count size = to_count(value_at(block, path)).value_or(0); size > 0 && size <= most) return size;
  }
  return 0;
}

/// An upper bound: gated MLPs, and a projector of two matrices over four merged patches. 0 where sizes are not stated.
Count most_parameters_of_tower(const Value& vision, Count text_width) {
  const Count width = first_size(vision, {"embed_dim", "hidden_size"});
  const Count layers = first_size(vision, {"num_hidden_layers", "depth"}, kMaxLayers);
  const Count mlp = std::max(first_size(vision, {"intermediate_size"}), 4 * width);
  if (layers == 0) return 0;
  return layers * width * (4 * width + 3 * mlp) + 4 * width * (4 * width + text_width);
}

void read_towers(const ModelSource& source, const Architecture& model, Settings& settings) {
  const Value& vision = source.config.at("vision_config");
  if (vision.is_object() || !find_decoder(source.config, source.file).wrapper.empty()) {
    settings.leave_out({.setting = "the vision tower",
                        .effect = MemoryEffect::more,
                        .nearest = "of the language model, on text alone",
                        .most_parameters = most_parameters_of_tower(vision, model.hidden)});
  }
  if (source.config.at("audio_config").is_object())
    settings.leave_out({"the audio tower", MemoryEffect::more, "without it"});
}

void read_quantisation(const Value& quantisation, const Architecture& model, Settings& settings) {
  const std::string method = lower_case(shown(quantisation.at("quant_method")));
  // A quantised weight takes no gradient, and transformers trains MXFP4 checkpoints only after expanding them.
  if (settings.count("lora_rank", 0) == 0 || method == "mxfp4") {
    settings.note("quantization_config describes the checkpoint; training starts from 16-bit weights");
    return;
  }
  Count bits = first_size(quantisation, {"bits", "config_groups.group_0.weights.num_bits"}, 16);
  if (quantisation.at("load_in_4bit") == true) bits = 4;
  if (quantisation.at("load_in_8bit") == true || method.ends_with("fp8")) bits = 8;
  if (bits != 4 && bits != 8)
    return settings.leave_out({fmt::format("this {} checkpoint", method), MemoryEffect::less, "of 16-bit weights"});
  settings.assume("base_bits", bits, fmt::format("the checkpoint is quantised ({})", method));
  if (has_experts(model)) settings.leave_out({"the quantisation of experts", MemoryEffect::less, "of 16-bit experts"});
  if (method != "bitsandbytes")
    settings.leave_out({fmt::format("the {} format", method), MemoryEffect::small, "of bitsandbytes at as many bits"});
}

}  // namespace

void read_checkpoint(const ModelSource& source, const Architecture& model, Settings& settings) {
  for (const std::string& assumption : source.assumptions) settings.note(assumption);
  read_towers(source, model, settings);
  if (const Value& quantisation = source.config.at("quantization_config"); quantisation.is_object())
    read_quantisation(quantisation, model, settings);
  if (to_count(source.config.at("num_nextn_predict_layers")).value_or(0) > 0)
    settings.note("the multi-token prediction layers are left out, as transformers leaves them out");
  const Moe* experts = first_experts(model);
  if (settings.count("lora_rank", 0) > 0 && experts != nullptr && experts->stacked)
    settings.note("routed experts and routers are frozen and get no adapters");
}

}  // namespace rankcast
