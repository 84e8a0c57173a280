#include "model/trainers/trainers.hpp"

#include <algorithm>
#include <array>

#include "model/trainers/foreign_file.hpp"
#include "model/trainers/training_arguments.hpp"

namespace rankcast {
namespace {

bool has_any_key(const Value& document, std::initializer_list<std::string_view> keys) {
  return std::ranges::any_of(keys, [&](std::string_view key) { return document.find(key) != nullptr; });
}

bool is_swift_config(const Value& document) {
  return document.find("model") != nullptr &&
         has_any_key(document, {"tuner_type", "train_type", "sft_type", "rlhf_type", "dataset"}) &&
         !has_any_key(document, {"machine", "seq_len"});
}

/// A collator pads the samples of a batch to its longest, unless they are packed or joined.
FoundSettings with_padding(ForeignFile& file, std::string_view tool) {
  const Setting *batch = file.taken("micro_batch"), *objective = file.taken("objective");
  const bool pairs = objective != nullptr && (objective->value == "dpo" || objective->value == "reward");
  const bool joined =
      std::ranges::any_of(std::array{"packing", "sample_packing", "neat_packing", "padding_free", "batch_flattening"},
                          [&](const char* path) { return file.is_on(path); });
  if ((pairs || (batch != nullptr && batch->value != 1)) && !joined && file.word("stage") != "pt")
    file.assume("padded", true, "the collator pads each batch");
  return file.findings(tool);
}

}  // namespace

bool is_trainer_config(const Value& document) {
  if (is_swift_config(document)) return true;
  return has_any_key(document, {"base_model", "model_name_or_path", "per_device_train_batch_size", "cutoff_len"}) &&
         !has_any_key(document, {"model", "machine", "seq_len"});
}

FoundSettings read_trainer_config(const Value& document, const std::string& name, const JobSoFar& job) {
  ForeignFile file(document, name, SettingSource::trainer);
  if (!is_trainer_config(document)) {
    file.refuse("model_name_or_path", "is missing, and so is base_model",
                "Give a LLaMA-Factory, axolotl, ms-swift or TRL file");
  }
  if (is_swift_config(document)) {
    read_swift(file, job);
    return with_padding(file, "ms-swift");
  }
  if (has_any_key(document, {"base_model"})) {
    read_axolotl(file, job);
    return with_padding(file, "axolotl");
  }
  if (has_any_key(document, {"stage", "finetuning_type", "cutoff_len", "template"})) {
    read_llama_factory(file, job);
    return with_padding(file, "LLaMA-Factory");
  }
  read_trl(file, job);
  return with_padding(file, "TRL");
}

}  // namespace rankcast
