#include "program/file/limits.hpp"

#include <algorithm>
#include <initializer_list>
#include <ranges>

#include "program/check/operands.hpp"

namespace rankcast::file {
namespace {

constexpr double kLargestExtent = 0x1p44;
constexpr double kLargestTotal = 0x1p52;  // of a program's buffers, of a step's traffic, and of a tensor's shape
constexpr double kMostInstances = 1e8;
constexpr double kMostOperations = 5e8;

bool is_too_large(std::initializer_list<Count> factors, double most) {
  double product = 1;
  for (const Count factor : factors) product *= static_cast<double>(std::max<Count>(factor, 1));
  return product > most;
}

/// The kernels whose cost multiplies their sizes.
std::string find_shape_fault(const Program& program, const Kernel& launched) {
  const auto fault = [](std::initializer_list<std::initializer_list<Count>> tensors) {
    const bool large = std::ranges::any_of(tensors, [](auto shape) { return is_too_large(shape, kLargestTotal); });
    return large ? "its shape has more than 2^52 elements" : "";
  };
  const auto rows = [&](Extent extent) { return extent.counts == kNone ? 1 : program.expected({1, extent.counts}); };
  if (const auto* matmul = std::get_if<kernel::Matmul>(&launched)) {
    return fault({{matmul->batch, matmul->m.scale, rows(matmul->m), matmul->n}, {matmul->k.scale, rows(matmul->k)}});
  }
  if (const auto* matmul = std::get_if<kernel::GroupedMatmul>(&launched)) {
    if (matmul->groups == 0) return "it has no groups";
    return fault({{matmul->rows.scale, rows(matmul->rows), matmul->n}, {matmul->groups, matmul->n, matmul->k}});
  }
  if (const auto* attend = std::get_if<kernel::Attend>(&launched)) {
    return fault(
        {{attend->batch, attend->length, attend->heads + attend->kv_heads, attend->qk_dim + attend->value_dim}});
  }
  const auto* copy = std::get_if<kernel::StridedCopy>(&launched);
  return copy == nullptr ? "" : fault({{copy->run, copy->extents[0], copy->extents[1], copy->extents[2]}});
}

std::string find_collective_fault(const Program& program, const Op& op) {
  const Collective& collective = program.collectives[op.subject];
  const auto is_share = [](float share) { return share > 0 && share <= 1; };
  if (!is_share(collective.rank_share) || !is_share(collective.domain_share)) return "its shares are not in (0, 1]";
  if (collective.multiprocessors < 0) return "its multiprocessors are negative";
  const bool large = std::ranges::any_of(program.operands_of(op), [&](const Operand& operand) {
    const Count elements = std::max(operand.elements.scale, program.expected(operand.elements));
    return is_too_large({elements, program.groups[collective.group].size}, 0x1p62);
  });
  return large ? "its operands are too large for so many ranks" : "";
}

/// What one call of a block asks for.
struct BlockTotals {
  double operations = 1, traffic = 0;
};

BlockTotals totals_of(const Program& program, const OpBlock& block) {
  BlockTotals totals;
  for (const Op& op : block.ops) {
    totals.operations += op.kind == OpKind::host_task ? std::max(op.detail, 1) : 1;
    if (op.kind != OpKind::collective && op.kind != OpKind::transfer) continue;
    for (const Operand& operand : program.operands_of(op)) {
      totals.traffic += static_cast<double>(program.expected(operand.bytes()));
    }
  }
  return totals;
}

}  // namespace

std::string find_size_fault(const Program& program, Extent extent) {
  if (extent.counts == kNone) return {};
  if (extent.counts >= std::ssize(program.counts)) return "it uses counts that no earlier line declares";
  const bool large = is_too_large({extent.scale, program.counts[extent.counts].expected_sum}, kLargestExtent);
  return large ? "a size is above 2^44" : "";
}

std::string find_size_fault(const Program& program, const Op& op) {
  std::string fault;
  const auto note = [&](Extent extent) {
    if (fault.empty()) fault = find_size_fault(program, extent);
  };
  for (const CountsId counts : counts_needed(program, op)) note({1, counts});
  for (const Operand& operand : program.operands_of(op)) {
    note(operand.elements);
    note({operand.offset, operand.elements.counts});
  }
  if (!fault.empty()) return fault;
  if (op.kind == OpKind::collective) return find_collective_fault(program, op);
  return op.kind == OpKind::kernel ? find_shape_fault(program, program.kernels[op.subject]) : "";
}

std::string find_size_fault(const ProgramSet& program_set) {
  double instances = 0, operations = 0;
  for (const Program& program : program_set.programs) {
    double bytes = 0, traffic = 0;
    instances += static_cast<double>(program.counts.size()) * program.slot_count;
    for (const Buffer& buffer : program.buffers) {
      const double copies = buffer.per_micro_batch ? program.slot_count : 1;
      instances += copies;
      bytes += copies * static_cast<double>(program.expected(buffer.bytes));
    }
    std::vector<BlockTotals> blocks;
    blocks.reserve(program.blocks.size());
    for (const OpBlock& block : program.blocks) blocks.push_back(totals_of(program, block));
    for (const Call& call : program.phases | std::views::join) {
      operations += blocks[call.block].operations;
      traffic += blocks[call.block].traffic;
    }
    if (bytes > kLargestTotal) return "a program's buffers have more than 2^52 bytes";
    if (traffic > kLargestTotal) return "a program sends and copies more than 2^52 bytes";
  }
  if (instances > kMostInstances) return "its programs have more than 100 million instances of buffers and counts";
  return operations > kMostOperations ? "its programs run more than 500 million operations" : "";
}

}  // namespace rankcast::file
