#include "model/resolution/load_model.hpp"

#include <ranges>
#include <vector>

#include "base/error.hpp"
#include "model/families/build.hpp"
#include "model/layers/tower.hpp"
#include "model/model_source.hpp"
#include "model/resolution/checkpoint.hpp"
#include "model/resolution/fields.hpp"
#include "model/resolution/quantization.hpp"
#include "model/resolution/tuning.hpp"

namespace rankcast {
namespace {

/// Marks those that no gradient reaches, and freezes the towers if the job does.
void mark_unused_parameters(Architecture& model, const Scenario& job) {
  std::vector<bool> unused(model.modules.size());
  for (const Attention* attention : attention_layers(model)) {
    if (attention->indexer) unused[attention->indexer.module] = true;
  }
  for (const Tower& tower : model.towers) {
    for (const Block& block : tower.blocks | std::views::drop(tower.used_blocks)) unused[block.module] = true;
    for (const ParameterId id : tower.parameters) {
      model.parameters[id].reaches_loss = job.images > 0 && &tower == vision_tower(model);
      model.parameters[id].trainable = !job.freeze_vision;
    }
  }
  for (std::size_t module = 1; module < unused.size(); ++module) {
    if (unused[model.modules[module].parent]) unused[module] = true;
  }
  for (Parameter& parameter : model.parameters) parameter.reaches_loss &= !unused[parameter.module];
}

}  // namespace

std::shared_ptr<const Architecture> load_model(Settings& settings) {
  const Setting* spec = settings.find("model");
  if (spec == nullptr) {
    throw InputError(
        {.key = "model", .problem = "is missing", .remedy = "Give a preset such as llama-3.1-8b, or a config.json"});
  }
  const ModelSource source = find_model(spec->value, spec->base_folder(), spec->file);
  Scenario wanted;
  assign_fields(settings, wanted);
  Architecture model = build_architecture(source.config, source.name, source.file.empty() ? spec->file : source.file,
                                          wanted.moe, wanted.mtp_layers);
  mark_unused_parameters(model, wanted);
  tune_model(model, settings);
  read_checkpoint(source, model, settings);
  read_quantization(model, settings);
  return std::make_shared<const Architecture>(std::move(model));
}

}  // namespace rankcast
