// CUDA graphs follow megatron/core/transformer/cuda_graphs.py, and transformer_layer.py's _te_cuda_graph_capture.
#include "lowering/launch_options.hpp"

#include <optional>
#include <variant>
#include <vector>

#include "model/layers/sublayer.hpp"
#include "model/specs/precision.hpp"

namespace rankcast {
namespace {

using ScopeOfModule = std::vector<std::optional<GraphScope>>;

/// A sublayer's scope has its norms. That of the router has the shared experts, unless they overlap the exchange.
void assign_scope(ScopeOfModule& scopes, const Scenario& scenario, const Sublayer& sublayer) {
  const auto assign = [&](ModuleId module, GraphScope scope) {
    if (module != kNone) scopes[module] = scope;
  };
  GraphScope scope = std::holds_alternative<Mlp>(sublayer.layer) ? GraphScope::mlp : GraphScope::attn;
  assign(module_of(sublayer.layer), scope);
  if (const Moe* moe = std::get_if<Moe>(&sublayer.layer)) {
    scope = GraphScope::moe_router;
    assign(moe->module, GraphScope::moe);
    assign(moe->router.module, scope);
    if (moe->shared && !scenario.shared_expert_overlap) assign(moe->shared->module, scope);
  }
  for (const Norm* norm : {&sublayer.before, &sublayer.after}) assign(norm->module, scope);
}

ScopeOfModule scopes_of_modules(const Scenario& scenario, const std::vector<Module>& modules) {
  ScopeOfModule scopes(modules.size());
  for (const Block& block : scenario.model->blocks) {
    scopes[block.module] = GraphScope::attn;  // the residual sums
    for (const Sublayer& sublayer : block.sublayers) assign_scope(scopes, scenario, sublayer);
  }
  for (std::size_t module = 0; module < modules.size(); ++module) {
    if (!scopes[module] && modules[module].parent != kNone) scopes[module] = scopes[modules[module].parent];
  }
  return scopes;
}

class GraphCapture {
 public:
  GraphCapture(Program& program, const Scenario& scenario)
      : program_(program), chosen_(scenario.cuda_graphs), scopes_(scopes_of_modules(scenario, *program.modules)) {}

  void capture(OpBlock& block) {
    if (block.section == Section::setup || block.section == Section::step) return;
    for (Op& op : block.ops) {
      if (!is_captured(op)) continue;
      op.replayed = true;
      if (op.kind != OpKind::allocate) continue;
      Buffer& buffer = program_.buffers[op.subject];
      if (buffer.per_micro_batch && buffer.tier == Tier::device) buffer.pool = Pool::graph;
    }
  }

 private:
  [[nodiscard]] bool is_captured(const Op& op) const {
    if (chosen_.contains(GraphScope::full_iteration)) return true;
    const bool of_policy = op.stream == Stream::gather || op.stream == Stream::reduce;
    if (of_policy || op.module == kNone || !scopes_[op.module] || op.kind == OpKind::read_back) return false;
    const GraphScope scope = *scopes_[op.module];
    if (chosen_.contains(scope) || (scope == GraphScope::moe_router && chosen_.contains(GraphScope::moe))) return true;
    return chosen_.contains(GraphScope::moe_preprocess) && op.kind == OpKind::kernel &&
           std::holds_alternative<kernel::AssignSlots>(program_.kernels[op.subject]);
  }

  Program& program_;
  EnumSet<GraphScope> chosen_;
  ScopeOfModule scopes_;
};

}  // namespace

void apply_launch_options(Program& program, const Scenario& scenario) {
  if (!scenario.cuda_graphs.empty()) {
    GraphCapture graphs(program, scenario);
    for (OpBlock& block : program.blocks) graphs.capture(block);
  }
  if (!precision_policy(scenario).tf32) return;
  for (Kernel& launched : program.kernels) {
    if (auto* matmul = std::get_if<kernel::Matmul>(&launched)) matmul->tf32 = true;
    if (auto* grouped = std::get_if<kernel::GroupedMatmul>(&launched)) grouped->tf32 = true;
  }
}

}  // namespace rankcast
