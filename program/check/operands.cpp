#include "program/check/operands.hpp"

#include <fmt/core.h>

#include "program/communicators.hpp"
#include "program/streams.hpp"

namespace rankcast {
namespace {

std::string find_bounds_fault(const Program& program, const Operand& operand) {
  const Bytes size = program.expected(program.buffers[operand.buffer].bytes);
  const ByteRange range = bytes_of(program, operand);
  if (0 <= range.begin && range.begin <= range.end && range.end <= size) return {};
  return fmt::format("bytes [{}, {}) are out of the bounds of \"{}\", which has {}", range.begin, range.end,
                     describe_buffer(program, operand.buffer), size);
}

std::string find_tier_fault(const Program& program, const Op& op, const Operand& operand) {
  const Tier tier = program.buffers[operand.buffer].tier;
  const bool reachable =
      op.stream == Stream::host ? is_host_memory(tier) : is_device_stream(op.stream) && tier == Tier::device;
  if (reachable) return {};
  return fmt::format("\"{}\" is in the wrong tier ({}) for this stream", describe_buffer(program, operand.buffer),
                     name_of(tier));
}

std::string find_transfer_fault(const Program& program, const Operand& from, const Operand& to) {
  if (from.dtype == to.dtype && from.elements == to.elements) return {};
  return fmt::format("\"{}\" ({} {}) and \"{}\" ({} {}) differ in size or type", describe_buffer(program, from.buffer),
                     from.elements.scale, name_of(from.dtype), describe_buffer(program, to.buffer), to.elements.scale,
                     name_of(to.dtype));
}

std::string find_membership_fault(const Program& program, const Collective& collective) {
  const Group& group = program.groups[collective.group];
  const bool sends = collective.kind == CollectiveKind::send;
  if (is_link(group.role) != (sends || collective.kind == CollectiveKind::receive)) {
    return "sends and receives, and nothing else, go over links";
  }
  const Rank index = is_link(group.role) ? (sends ? 0 : 1) : group.index_of(program.rank);
  if (index < 0 || index >= group.size || group.member(index) != program.rank) return "the rank is not in this group";
  if (collective.root < 0 || collective.root >= group.size) return "the root is not in this group";
  return {};
}

std::string find_message_fault(const Program& program, const Collective& collective, const Operand& input,
                               const Operand& output) {
  if (collective.sent != kNone || collective.transport != Transport::nccl) return {};
  const Count members = program.groups[collective.group].size;
  const Extent given = input.elements * (collective.kind == CollectiveKind::all_gather ? members : 1);
  const Extent taken = output.elements * (collective.kind == CollectiveKind::reduce_scatter ? members : 1);
  const bool divides = collective.kind != CollectiveKind::all_to_all || program.expected(given) % members == 0;
  if (input.dtype == output.dtype && given == taken && divides) return {};
  return fmt::format("input \"{}\" ({} {}) and output \"{}\" ({} {}) do not suit a group of {}",
                     describe_buffer(program, input.buffer), input.elements.scale, name_of(input.dtype),
                     describe_buffer(program, output.buffer), output.elements.scale, name_of(output.dtype), members);
}

std::string find_rename_fault(const Program& program, BufferId from, BufferId to) {
  const Buffer& source = program.buffers[from];
  const Buffer& target = program.buffers[to];
  if (source.bytes == target.bytes && source.tier == target.tier) return {};
  return fmt::format("\"{}\" and \"{}\" differ in size or tier", describe_buffer(program, from),
                     describe_buffer(program, to));
}

}  // namespace

ByteRange bytes_of(const Program& program, const Operand& operand) {
  const Bytes begin = program.expected({operand.offset, operand.elements.counts});
  return {begin, begin + program.expected(operand.bytes())};
}

std::string find_operand_fault(const Program& program, const Op& op) {
  const auto operands = program.operands_of(op);
  const bool computes = op.kind == OpKind::kernel || op.kind == OpKind::collective;
  for (const Operand& operand : operands) {
    if (!operand && op.kind == OpKind::kernel) continue;
    std::string fault = find_bounds_fault(program, operand);
    if (fault.empty() && computes) fault = find_tier_fault(program, op, operand);
    if (!fault.empty()) return fault;
  }
  if (std::string fault = find_operation_fault(program, op); !fault.empty()) return fault;
  if (op.kind == OpKind::transfer) return find_transfer_fault(program, operands[0], operands[1]);
  if (op.kind != OpKind::collective || operands.size() != 2) return {};
  return find_message_fault(program, program.collectives[op.subject], operands[0], operands[1]);
}

std::string find_operation_fault(const Program& program, const Op& op) {
  if (op.kind == OpKind::rename) return find_rename_fault(program, op.subject, op.detail);
  if (op.kind == OpKind::collective) return find_membership_fault(program, program.collectives[op.subject]);
  if (op.kind == OpKind::release && program.buffers[op.subject].pool == Pool::external) {
    return "a buffer outside the allocator is never released";
  }
  if (op.kind != OpKind::transfer) return {};
  const auto operands = program.operands_of(op);
  const bool crosses = program.buffers[operands[0].buffer].tier != program.buffers[operands[1].buffer].tier;
  return crosses ? "" : "a transfer within one tier";
}

std::vector<CountsId> counts_needed(const Program& program, const Op& op) {
  std::vector<CountsId> needed;
  const auto need = [&](auto... counts) { ((counts != kNone ? needed.push_back(counts) : void()), ...); };
  for (const Operand& operand : program.operands_of(op)) need(operand.elements.counts);
  if (op.kind == OpKind::allocate) need(program.buffers[op.subject].bytes.counts);
  if (op.kind == OpKind::collective)
    need(program.collectives[op.subject].sent, program.collectives[op.subject].received);
  if (op.kind != OpKind::kernel) return needed;

  const Kernel& launched = program.kernels[op.subject];
  if (const auto* matmul = std::get_if<kernel::Matmul>(&launched)) need(matmul->m.counts, matmul->k.counts);
  if (const auto* grouped = std::get_if<kernel::GroupedMatmul>(&launched)) need(grouped->rows.counts, grouped->split);
  if (const auto* slots = std::get_if<kernel::AssignSlots>(&launched)) need(slots->capacity.counts);
  return needed;
}

}  // namespace rankcast
