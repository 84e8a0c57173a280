// How a model reaches the device before DeepSpeed's optimizer takes it over.
#pragma once

#include <span>

#include "lowering/deepspeed/engine.hpp"

namespace rankcast::zero {

/// Gives a parameter its first values, at the start of an allocated device tensor; the rest of it is padding.
void initialize_parameter(Engine& engine, LocalId parameter, const Operand& tensor);
/// Without zero.Init, every rank builds the whole model in host memory and then moves all of it to its device.
/// Allocates `tensors`, one for each parameter.
void load_whole_model(Engine& engine, std::span<const Operand> tensors);

}  // namespace rankcast::zero
