#include "api/planning/list.hpp"

#include "model/model_source.hpp"

namespace rankcast {

Catalogue list_builtins(bool models, bool machines) {
  Catalogue catalogue;
  if (models) {
    for (const std::string& name : model_presets()) catalogue.models.push_back(resolve_model(name));
  }
  if (machines) catalogue.machines = builtin_machines();
  return catalogue;
}

Basis profile_basis(const Machine& machine) { return origin_of(machine, "matmul.16bit.efficiency").basis; }

}  // namespace rankcast
