// The plain form of each kernel: loops in double precision, straight from program/kernel.hpp.
#pragma once

#include <span>

#include "executor/self_check/kernel_case.hpp"

namespace rankcast::checks {

/// A kernel's operands by their place; an absent one is empty.
using Operands = std::vector<Values>;

Values softmax(std::span<const double> logits);
double log_sum_exp(std::span<const double> logits);

inline std::span<const double> row_of(const Values& values, Count row, Count width) {
  return std::span(values).subspan(row * width, width);
}

// reference_layers.cpp
void reference(const kernel::Embed& op, Operands& t);
void reference(const kernel::Normalize& op, Operands& t);
void reference(const kernel::Rotary& op, Operands& t);
void reference(const kernel::Attend& op, Operands& t);
void reference(const kernel::Activate& op, Operands& t);
void reference(const kernel::GatedActivate& op, Operands& t);
void reference(const kernel::LogitStatistics& op, Operands& t);
void reference(const kernel::CrossEntropy& op, Operands& t);
void reference(const kernel::CrossEntropyGradient& op, Operands& t);

// reference_experts.cpp
void reference(const kernel::Route& op, Operands& t);
void reference(const kernel::AssignSlots& op, Operands& t);
void reference(const kernel::LargestCount& op, Operands& t);
void reference(const kernel::Dispatch& op, Operands& t);
void reference(const kernel::Combine& op, Operands& t);
void reference(const kernel::Regroup& op, Operands& t);

}  // namespace rankcast::checks
