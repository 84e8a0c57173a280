#include "model/resolution/load_model.hpp"

#include "base/error.hpp"
#include "model/families/build.hpp"
#include "model/layers/tower.hpp"
#include "model/model_source.hpp"
#include "model/resolution/checkpoint.hpp"
#include "model/resolution/fields.hpp"

namespace rankcast {

std::shared_ptr<const Architecture> load_model(Settings& settings) {
  const Setting* spec = settings.find("model");
  if (spec == nullptr) {
    throw InputError(
        {.key = "model", .problem = "is missing", .remedy = "Give a preset such as llama-3.1-8b, or a config.json"});
  }
  const ModelSource source = find_model(spec->value, spec->base_folder(), spec->file);
  Scenario wanted;
  assign_fields(settings, wanted);
  Architecture model =
      build_architecture(source.config, source.name, source.file.empty() ? spec->file : source.file, wanted.moe);
  if (wanted.lora_rank > 0) add_lora(model, wanted.lora_rank, wanted.lora_targets);
  read_checkpoint(source, model, settings);
  return std::make_shared<const Architecture>(std::move(model));
}

}  // namespace rankcast
