// Every kernel, for any Device (device.hpp). Each backend includes this in one source file.
#pragma once

#include <variant>

#include "executor/kernels/activation.hpp"
#include "executor/kernels/attention.hpp"
#include "executor/kernels/dispatch.hpp"
#include "executor/kernels/elementwise.hpp"
#include "executor/kernels/embedding.hpp"
#include "executor/kernels/loss.hpp"
#include "executor/kernels/matmul.hpp"
#include "executor/kernels/normalize.hpp"
#include "executor/kernels/optimizer.hpp"
#include "executor/kernels/random.hpp"
#include "executor/kernels/reductions.hpp"
#include "executor/kernels/routing.hpp"

namespace rankcast::kernels {

template <class Device>
void run(Device&, const kernel::Opaque&, const Arguments& args) {
  args.require(false, "PyTorch's own operations are simulated, not executed; use `kernels: fused`");
}

template <class Device>
void run_kernel(Device& device, const Launch& launch) {
  const Arguments args(launch);
  std::visit([&](const auto& op) { run(device, op, args); }, launch.kernel);
}

}  // namespace rankcast::kernels
