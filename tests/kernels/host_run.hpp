#pragma once

#include "executor/cpu/openblas.hpp"
#include "executor/self_check/case_list.hpp"

namespace rankcast::checks {

/// The operands after the real kernel has run on them.
inline std::vector<Array> host_run(const Kernel& kernel, std::vector<Array> operands, LaunchContext context = {},
                                   int threads = 1) {
  std::vector<std::vector<std::byte>> memory;
  memory.reserve(operands.size());
  Launch launch{kernel, {}, context};
  for (const Array& array : operands) {
    memory.push_back(encode(array.values, array.dtype));
    launch.operands.push_back({array.present ? memory.back().data() : nullptr, array.dtype, std::ssize(array.values)});
  }
  HostKernels(threads, openblas_matmul()).run(launch);
  for (std::size_t i = 0; i < operands.size(); ++i) operands[i].values = decode(memory[i], operands[i].dtype);
  return operands;
}

}  // namespace rankcast::checks
