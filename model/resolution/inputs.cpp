#include "model/resolution/inputs.hpp"

#include <algorithm>
#include <map>

#include "base/document.hpp"
#include "base/error.hpp"
#include "base/quantity.hpp"
#include "base/text_file.hpp"
#include "machine/machine.hpp"
#include "model/deepspeed/read.hpp"
#include "model/lengths_file.hpp"
#include "model/model_source.hpp"
#include "model/resolution/load_model.hpp"
#include "model/resolution/nodes.hpp"
#include "model/routing_file.hpp"
#include "model/trainers/trainers.hpp"

namespace rankcast {
namespace {

/// The scenario in a document that rankcast wrote, or else the document itself.
Value scenario_keys_of(const Value& document, const std::string& file) {
  const std::vector<Value>& plans = document.at("plans").items();
  const Value& report = plans.empty() ? document : plans.front();
  Value keys = report.at("scenario").is_object() ? report.at("scenario") : document;
  for (const Value& format : {document.at("format"), keys.at("format")}) {
    if (!format.is_null() && to_count(format) != 1) {
      throw InputError({file, "format", shown(format), "this version of rankcast reads format 1",
                        "Use the version that wrote the file"});
    }
  }
  for (const char* key : {"format", "$schema", "description"}) keys.erase(key);
  return keys;
}

/// The key that would name this document in a scenario, or empty if it is a scenario itself.
std::string_view key_for_document(const Value& document) {
  const bool has_shapes = document.find("model_type") != nullptr || document.find("vocab_size") != nullptr;
  if (has_shapes && document.find("base_model") == nullptr && document.find("model") == nullptr) return "model";
  if (is_accelerate_config(document)) return "accelerate";
  if (is_trainer_config(document)) return "trainer";
  return is_deepspeed_config(document) ? "deepspeed" : "";
}

/// Reads each file once, since it may be a pipe.
class InputFiles {
 public:
  const Value& read(const std::string& path) {
    const auto [entry, is_new] = documents_.try_emplace(path);
    if (is_new) entry->second = read_document(path_from("", path));
    return entry->second;
  }

 private:
  std::map<std::string, Value> documents_;
};

FoundSettings read_scenario_file(const std::string& file, InputFiles& files) {
  const Value& document = files.read(file);
  const std::string key(key_for_document(document));
  FoundSettings found;
  if (key.empty()) {
    found.add_keys(scenario_keys_of(document, file), SettingSource::scenario, file);
  } else if (key == "model" || key == "deepspeed") {
    found.add({key, document, SettingSource::scenario, file});
    if (key == "model") found.settings.back().value["_name_or_path"] = file;
  } else {
    found.add({key, file, SettingSource::scenario});
  }
  for (Setting& setting : found.settings) {
    // Neither DeepSpeed nor the executor expands "~".
    if (setting.key == "nvme_path" && setting.value != "")
      setting.value = path_from(folder_of(file), setting.value.as_text());
  }
  return found;
}

void read_foreign_files(Settings& settings, Count gpus_per_node, InputFiles& files) {
  for (const auto& [key, read] :
       {std::pair{"accelerate", &read_accelerate_config}, {"trainer", &read_trainer_config}}) {
    const Setting* named = settings.find(key);
    if (named == nullptr) continue;
    const std::string file = typed_path_from(named->base_folder(), named->value.as_text());
    settings.merge(read(files.read(file), file, {settings, gpus_per_node}));
  }
}

void load_deepspeed(const Setting& spec, ScenarioInputs::Loaded& loaded) {
  const bool is_path = spec.value.is_text();
  const std::string file = is_path ? typed_path_from(spec.base_folder(), spec.value.as_text()) : spec.file;
  const std::string path = path_from("", file);
  const Value written = is_path ? parse_hjson(read_text_file(path, kMaxDocumentBytes), file) : spec.value;
  // Hjson takes an empty file for an empty config, which would be planned as stage 0.
  if (is_path && written == Value::object()) {
    throw InputError({.file = file, .problem = "is empty", .remedy = "Give a DeepSpeed config, or leave the file out"});
  }
  loaded.deepspeed_file = file;
  loaded.deepspeed_config = read_deepspeed_config(written, file, loaded.model->hidden, loaded.deepspeed);
  if (const auto permissions = permissions_of(path)) loaded.deepspeed_config.permissions = *permissions;
}

}  // namespace

ScenarioInputs::Loaded load_inputs(const ScenarioRequest& request) {
  ScenarioInputs::Loaded loaded{.request = request};
  Settings& settings = loaded.settings;
  FoundSettings direct;
  direct.add_keys(scenario_keys_of(request.keys, {}), SettingSource::flag, {});
  direct.add_keys(request.defaults, SettingSource::command, {});
  settings.merge(direct);
  InputFiles files;
  if (!request.file.empty()) settings.merge(read_scenario_file(request.file, files));

  settings.assume("machine", kDefaultMachine);
  loaded.machine = resolve_machine(settings.at("machine"), folder_of(settings.find("machine")->file));
  read_foreign_files(settings, loaded.machine->gpus_per_node, files);
  loaded.machine = place_on_nodes(settings, loaded.machine);
  loaded.model = load_model(settings);
  if (const Setting* spec = settings.find("deepspeed")) load_deepspeed(*spec, loaded);
  if (const Setting* spec = settings.find("lengths"))
    loaded.lengths = load_lengths(spec->value, spec->base_folder(), spec->file);
  const Setting* routing = settings.find("routing");
  loaded.routing = routing == nullptr
                       ? Scenario().routing
                       : load_routing(routing->value, routing->base_folder(), routing->file, *loaded.model);
  return loaded;
}

}  // namespace rankcast
