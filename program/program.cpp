#include "program/program.hpp"

#include <fmt/core.h>

namespace rankcast {
namespace {

template <class Enum, class... Names>
std::string_view pick_name(Enum value, Names... names) {
  return std::array<std::string_view, sizeof...(Names)>{names...}.at(static_cast<std::size_t>(value));
}

std::string module_path(const Program& program, ModuleId module) {
  return module == kNone || !program.modules ? std::string() : path_of(*program.modules, module);
}

std::string action_of(const Program& program, const Op& op) {
  switch (op.kind) {
    case OpKind::kernel:
      return std::string(name_of(program.kernels[op.subject]));
    case OpKind::collective: {
      const Collective& collective = program.collectives[op.subject];
      return fmt::format("{} ({} group)", name_of(collective.kind), name_of(program.groups[collective.group].role));
    }
    case OpKind::transfer: {
      const auto operands = program.operands_of(op);
      return fmt::format("copy from {} to {}", name_of(program.buffers[operands[0].buffer].tier),
                         name_of(program.buffers[operands[1].buffer].tier));
    }
    case OpKind::allocate:
      return fmt::format("allocation of {}", program.buffers[op.subject].name);
    case OpKind::release:
      return fmt::format("release of {}", program.buffers[op.subject].name);
    default:
      return std::string(pick_name(op.kind, "", "", "rename", "", "", "", "record", "wait", "synchronize", "read back",
                                   "host task", "empty cache"));
  }
}

}  // namespace

std::string_view name_of(const Kernel& kernel) {
  static_assert(std::variant_size_v<Kernel> == 30, "name the new kernel");
  return pick_name(kernel.index(), "elementwise", "fill", "init_weights", "draw_tokens", "copy", "add", "strided_copy",
                   "matmul", "grouped_matmul", "add_bias", "column_sum", "embed", "positions", "normalize", "rotary",
                   "attention", "activate", "gated_activate", "logit_statistics", "cross_entropy",
                   "cross_entropy_gradient", "route", "assign_slots", "largest_count", "dispatch", "combine", "regroup",
                   "sum_squares", "clip_factor", "optimizer_update");
}

std::string_view name_of(GroupRole role) {
  return pick_name(role, "world", "data", "tensor", "context", "pipeline", "expert", "expert_data", "shard", "replica",
                   "secondary", "node", "rail", "tied_weights", "forward_link", "backward_link");
}

std::string_view name_of(Stream stream) {
  return pick_name(stream, "host", "compute", "gather", "reduce", "exchange", "send_forward", "send_backward",
                   "host_to_device", "device_to_host", "disk_read", "disk_write");
}

std::string_view name_of(Tier tier) { return pick_name(tier, "device", "pageable", "pinned", "locked", "nvme"); }

std::string_view name_of(Category category) {
  return pick_name(category, "weights", "gathered_weights", "master_weights", "optimizer_state", "gradients", "buckets",
                   "activations", "logits", "temporaries");
}

std::string_view name_of(CollectiveKind kind) {
  return pick_name(kind, "all_reduce", "all_gather", "reduce_scatter", "all_to_all", "reduce", "broadcast", "send",
                   "receive", "shift");
}

std::string_view name_of(Section section) { return pick_name(section, "setup", "forward", "backward", "step"); }

std::string_view name_of(Phase phase) { return pick_name(phase, "load", "start", "first_step", "steady_step", "save"); }

std::string describe_buffer(const Program& program, BufferId buffer) {
  const Buffer& described = program.buffers[buffer];
  const std::string path = module_path(program, described.module);
  return path.empty() ? described.name : fmt::format("{}: {}", path, described.name);
}

std::string describe_op(const Program& program, const Op& op) {
  const std::string path = module_path(program, op.module);
  return path.empty() ? action_of(program, op) : fmt::format("{} in {}", action_of(program, op), path);
}

}  // namespace rankcast
