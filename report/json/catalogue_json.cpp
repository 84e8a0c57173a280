#include "report/json/catalogue_json.hpp"

#include "base/version.hpp"

namespace rankcast {

Value to_value(const Catalogue& catalogue) {
  Value document = Value::object({{"format", kDocumentFormat}});
  for (const auto& model : catalogue.models) {
    document["models"].push_back(Value::object({{"name", model->name},
                                                {"family", model->family},
                                                {"parameters", parameter_count(*model)},
                                                {"active_parameters", active_parameter_count(*model)},
                                                {"layers", model->blocks.size()},
                                                {"hidden", model->hidden},
                                                {"vocab", model->vocab}}));
  }
  for (const auto& machine : catalogue.machines) {
    document["machines"].push_back(Value::object({{"name", machine->name},
                                                  {"description", machine->description},
                                                  {"gpu", machine->device.name},
                                                  {"device_bytes", machine->device.memory_bytes()},
                                                  {"peak_flops", machine->device.peak_flops(DType::fp16)},
                                                  {"gpus_per_node", machine->gpus_per_node},
                                                  {"intra_node", name_of(machine->intra_node)},
                                                  {"inter_node_gbps", machine->network.node_gbps},
                                                  {"host_bytes", machine->host.memory_bytes()},
                                                  {"basis", name_of(profile_basis(*machine))}}));
  }
  return document;
}

}  // namespace rankcast
