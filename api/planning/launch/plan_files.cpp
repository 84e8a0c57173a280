#include "api/planning/launch/plan_files.hpp"

#include <utility>

#include <fmt/core.h>

#include "api/planning/launch/launch_script.hpp"
#include "base/document.hpp"
#include "base/error.hpp"
#include "base/new_folder.hpp"
#include "base/quantity.hpp"
#include "model/deepspeed/read.hpp"
#include "search/changes.hpp"

namespace rankcast {
namespace {

/// What a config means before any scenario key changes it, with every key spelt out.
Value untouched_config(const Scenario& scenario) {
  Scenario plain{
      .model = scenario.model, .machine = scenario.machine, .precision = Precision::fp32, .grad_dtype = DType::fp32};
  plain.overlap_comm = scenario.zero_stage == 3;
  if (const Value& written = scenario.deepspeed.written; written.is_object()) {
    FoundSettings ignored;
    plain.deepspeed = read_deepspeed_config(written, "", scenario.model->hidden, ignored);
    plain.deepspeed.written = {};
  }
  // So that the defaults of the blocks that the scenario uses are spelt out too.
  plain.offload_optimizer = scenario.offload_optimizer;
  plain.offload_param = scenario.offload_param;
  Value config = to_deepspeed_config(plain);
  for (const char* block : {"offload_optimizer", "offload_param"}) {
    for (const char* key : {"device", "pin_memory"})
      set_at(config, fmt::format("zero_optimization.{}.{}", block, key), {});
  }
  for (const char* key : {"train_micro_batch_size_per_gpu", "gradient_accumulation_steps"}) config.erase(key);
  return config;
}

bool means_the_same(const Value& written, const Value& wanted) {
  if (wanted.is_number()) return to_number(written) == wanted.as_real();
  return written == wanted;
}

/// The Trainer fills in "auto" from launch.sh's arguments, or by its own rule for sizes.
void write_changed_keys(Value& config, const Value& wanted, const Value& untouched, const std::string& prefix) {
  for (const auto& [key, value] : wanted.members()) {
    const std::string path = prefix + key;
    if (value.is_object()) {
      write_changed_keys(config, value, untouched, path + ".");
      continue;
    }
    const Value& written = value_at(config, path);
    const bool implied = value_at(untouched, path) == value;
    if (written == "auto" && (implied || !path.starts_with("zero_optimization."))) continue;
    if (written.is_null() ? !implied && !value.is_null() : !means_the_same(written, value)) set_at(config, path, value);
  }
}

/// The user's own config with only those keys changed in which the scenario differs from it, or a short new one.
Value launch_config(Scenario scenario) {
  if (scenario.precision == Precision::bf16_pure && scenario.zero_stage > 0)
    scenario.deepspeed.half_master_weights = scenario.deepspeed.half_optimizer_states = true;
  const Value& written = scenario.deepspeed.written;
  Value wanted = to_deepspeed_config(scenario);
  Value config = written.is_object() ? written : Value::object({{"gradient_clipping", scenario.grad_clip}});
  // DeepSpeed derives the total. It counts data-parallel ranks, and the Trainer, which checks a stated one, all ranks.
  if (scenario.dp() != scenario.gpus) config.erase("train_batch_size");
  if (scenario.dp() != scenario.gpus || (written.is_object() && config.find("train_batch_size") == nullptr))
    wanted.erase("train_batch_size");
  if (wanted.find("optimizer") == nullptr) config.erase("optimizer");
  if (config.at("optimizer").is_object() && value_at(config, "optimizer.type") == value_at(wanted, "optimizer.type")) {
    for (const char* key : {"lr", "betas", "weight_decay"}) {
      if (config.at("optimizer").at("params").find(key) == nullptr) wanted["optimizer"]["params"].erase(key);
    }
  }
  if (!written.is_object()) set_at(config, "zero_optimization.stage", scenario.zero_stage);
  write_changed_keys(config, wanted, untouched_config(scenario), "");
  return config;
}

std::string as_file_text(const Value& document) { return to_json(document, 2) + '\n'; }

std::vector<FolderFile> plan_files(const ResolvedScenario& job) {
  const Scenario& scenario = job.scenario;
  const bool on_nvme = scenario.offload_optimizer == Offload::nvme || scenario.offload_param == Offload::nvme;
  if (on_nvme && scenario.nvme_path.empty()) {
    throw InputError({.key = "nvme_path",
                      .problem = "is missing, and DeepSpeed would not start the saved plan, which offloads to NVMe",
                      .remedy = "Give a folder on the drives with --nvme-path"});
  }
  std::vector<FolderFile> files{{"scenario.json", as_file_text(to_value(scenario))}, {"launch.sh", launch_script(job)}};
  if (scenario.spec().has_zero_config()) {
    files.push_back({"ds_config.json", as_file_text(launch_config(scenario))});
    if (scenario.deepspeed.written.is_object()) files.back().permissions = scenario.deepspeed.permissions;
  }
  if (launches_by_accelerate(job)) files.push_back({"accelerate.yaml", accelerate_config(scenario)});
  return files;
}

}  // namespace

std::vector<std::string> save_plan(const ResolvedScenario& job, const std::string& folder) {
  std::vector<FolderFile> files = plan_files(job);
  write_new_folder(folder, files);
  std::vector<std::string> names;
  names.reserve(files.size());
  for (FolderFile& file : files) names.push_back(std::move(file.name));
  return names;
}

std::vector<std::string> save_reported_plan(const Value& scenario, ScenarioRequest source, const std::string& folder) {
  ResolvedScenario job = resolve_scenario({.keys = scenario});
  Value keys = scenario;
  keys.erase("deepspeed");
  source.keys = search::merged(std::move(source.keys), keys);
  const ResolvedScenario original = resolve_scenario(source);
  job.tool = original.tool;
  job.scenario.deepspeed.written = original.scenario.deepspeed.written;
  job.scenario.deepspeed.permissions = original.scenario.deepspeed.permissions;
  return save_plan(job, folder);
}

}  // namespace rankcast
