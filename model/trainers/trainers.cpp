#include "model/trainers/trainers.hpp"

#include <algorithm>

#include "model/trainers/foreign_file.hpp"
#include "model/trainers/training_arguments.hpp"

namespace rankcast {
namespace {

bool has_any_key(const Value& document, std::initializer_list<std::string_view> keys) {
  return std::ranges::any_of(keys, [&](std::string_view key) { return document.find(key) != nullptr; });
}

}  // namespace

bool is_trainer_config(const Value& document) {
  return has_any_key(document, {"base_model", "model_name_or_path", "per_device_train_batch_size", "cutoff_len"}) &&
         !has_any_key(document, {"model", "machine", "seq_len"});
}

FoundSettings read_trainer_config(const Value& document, const std::string& name, const JobSoFar& job) {
  ForeignFile file(document, name, SettingSource::trainer);
  if (!is_trainer_config(document)) {
    file.refuse("model_name_or_path", "is missing, and so is base_model", "Give a LLaMA-Factory, axolotl or TRL file");
  }
  if (has_any_key(document, {"base_model"})) {
    read_axolotl(file, job);
    return file.findings("axolotl");
  }
  if (has_any_key(document, {"stage", "finetuning_type", "cutoff_len", "template"})) {
    read_llama_factory(file, job);
    return file.findings("LLaMA-Factory");
  }
  read_trl(file, job);
  return file.findings("TRL");
}

}  // namespace rankcast
