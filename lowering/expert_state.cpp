#include "lowering/expert_state.hpp"

#include <algorithm>
#include <vector>

namespace rankcast {

Program with_expert_state_marked(Program program, const ModelGraph& graph) {
  if (std::ranges::none_of(graph.parameters, &LocalParameter::expert)) return program;
  const std::vector<Module>& modules = *program.modules;
  std::vector<bool> has_experts(modules.size()), has_dense(modules.size());
  for (const LocalParameter& parameter : graph.parameters) {
    for (ModuleId module = parameter.module; module != kNone; module = modules[module].parent) {
      (parameter.expert ? has_experts : has_dense)[module] = true;
    }
  }
  for (Buffer& buffer : program.buffers) {
    if (buffer.module != kNone && has_experts[buffer.module] && !has_dense[buffer.module]) buffer.expert_share = 1;
  }
  return program;
}

}  // namespace rankcast
