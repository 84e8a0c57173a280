// transformers/optimization.py, Adafactor, as the Trainer sets it up: without a first moment. It is only priced.
#pragma once

#include <span>

#include "lowering/optimizer.hpp"

namespace rankcast {

/// Of its second moment for `elements` of a tensor of `shape`: a value for each row and column of a matrix, and for
/// each element of a vector. A flat buffer has no shape.
Count adafactor_statistics(std::span<const Count> shape, Count elements);

void update_adafactor(ProgramBuilder& builder, std::span<const TensorUpdate> updates);

}  // namespace rankcast
