// The rules that an operation must keep wherever it runs.
#pragma once

#include <string>
#include <vector>

#include "program/check/byte_history.hpp"
#include "program/program.hpp"

namespace rankcast {

/// With run-time extents at their expected values.
ByteRange bytes_of(const Program& program, const Operand& operand);

/// What is wrong with the operation's operands, by bounds, tier and size; empty if nothing is.
std::string find_operand_fault(const Program& program, const Op& op);
/// The part of that which needs neither the places nor the sizes of operands.
std::string find_operation_fault(const Program& program, const Op& op);

/// The run-time counts that the host must know before it issues the operation.
std::vector<CountsId> counts_needed(const Program& program, const Op& op);

}  // namespace rankcast
