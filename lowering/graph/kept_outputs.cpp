#include "lowering/graph/kept_outputs.hpp"

#include <algorithm>
#include <span>

namespace rankcast::graph {
namespace {

/// Operations are replaced and never removed, since hook points count them.
constexpr Op kNoOperation{.kind = OpKind::host_task, .subject = static_cast<std::int32_t>(HostTask::tensor_visit)};

/// torchtitan/distributed/activation_checkpoint.py, _apply_op_sac: attention, the exchanges that produce a layer's
/// output, and every other matmul. Grouped matmuls run again.
std::vector<Op*> costly_operations(const Program& program, std::span<Op> ops) {
  std::vector<Op*> costly;
  Count matmuls = 0;
  for (Op& op : ops) {
    if (op.kind == OpKind::collective) {
      const Collective& collective = program.collectives[op.subject];
      const bool moves_tokens =
          collective.kind == CollectiveKind::all_to_all && program.operands_of(op)[0].dtype != DType::int32;
      if (moves_tokens || collective.kind == CollectiveKind::reduce_scatter) costly.push_back(&op);
    } else if (op.kind == OpKind::kernel) {
      const Kernel& launched = program.kernels[op.subject];
      const bool odd_matmul = std::holds_alternative<kernel::Matmul>(launched) && ++matmuls % 2 == 1;
      if (odd_matmul || std::holds_alternative<kernel::Attend>(launched)) costly.push_back(&op);
    }
  }
  return costly;
}

std::vector<BufferId> outputs_of(const Program& program, const Op& op) {
  std::vector<BufferId> outputs;
  for (const Operand& operand : program.operands_of(op)) {
    if (operand && operand.access == Access::write) outputs.push_back(operand.buffer);
  }
  return outputs;
}

Op* find_op(std::span<Op> ops, OpKind kind, BufferId buffer) {
  const auto found = std::ranges::find_if(ops, [&](const Op& op) { return op.kind == kind && op.subject == buffer; });
  return found == ops.end() ? nullptr : &*found;
}

}  // namespace

KeptOutputs::KeptOutputs(Recorder& recorder, std::size_t begin) {
  Program& program = recorder.builder.program();
  const std::span<Op> ops = recorder.ops_since(begin);
  for (const Op* op : costly_operations(program, ops)) {
    std::vector<BufferId>& outputs = kept_.emplace_back(outputs_of(program, *op));
    const auto is_freed = [&](BufferId buffer) { return find_op(ops, OpKind::release, buffer) != nullptr; };
    if (!std::ranges::all_of(outputs, is_freed)) outputs.clear();
    for (const BufferId buffer : outputs) {
      *find_op(ops, OpKind::release, buffer) = kNoOperation;
      program.buffers[buffer].category = Category::activations;
    }
  }
}

void KeptOutputs::stand_in_since(Recorder& recorder, std::size_t begin) const {
  if (kept_.empty()) return;
  Program& program = recorder.builder.program();
  const std::span<Op> ops = recorder.ops_since(begin);
  const std::vector<Op*> costly = costly_operations(program, ops);
  for (std::size_t index = 0; index < kept_.size(); ++index) {
    const std::vector<BufferId>& kept = kept_[index];
    if (index >= costly.size()) {
      for (const BufferId buffer : kept) recorder.builder.release({buffer});
    } else if (!kept.empty()) {
      const std::vector<BufferId> outputs = outputs_of(program, *costly[index]);
      for (std::size_t output = 0; output < kept.size(); ++output) {
        program.buffers[outputs[output]].bytes = program.buffers[kept[output]].bytes;  // by the first run's counts
        Op& allocation = *find_op(ops, OpKind::allocate, outputs[output]);
        allocation = {
            .kind = OpKind::rename, .subject = kept[output], .detail = outputs[output], .module = allocation.module};
      }
      *costly[index] = kNoOperation;
    }
  }
}

}  // namespace rankcast::graph
