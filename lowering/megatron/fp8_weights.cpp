#include "lowering/megatron/fp8_weights.hpp"

namespace rankcast {

void Fp8Weights::add(LocalId parameter, const Operand& stored) {
  const Fp8Format& format = lowering_.types.fp8_format;
  const Count values = stored.elements.scale;
  // Blocks of a weight are square where their scales are fp32, and those scales count for nothing.
  const Bytes orientation = format.scale_bytes == 1 ? format.bytes(values) : values;
  const Bytes bytes = (format.two_orientations ? 2 : 1) * orientation - (stored.dtype == DType::fp8 ? values : 0);
  if (bytes == 0) return;
  copies_.push_back({lowering_.graph.parameters[parameter].module, stored,
                     lowering_.builder.allocate("fp8 weights", DType::fp8, bytes, Category::weights)});
}

void Fp8Weights::refresh() {
  ProgramBuilder& builder = lowering_.builder;
  for (const auto& [module, stored, made] : copies_) {
    const auto scope = builder.within(module);
    if (stored.dtype != DType::fp8 && lowering_.types.fp8_format.scans_for_maximum) {
      builder.launch(kernel::Opaque{kernel::Opaque::Pattern::reduction}, {in(stored)});
    }
    builder.launch(kernel::Opaque{}, {in(stored), out(made)});
  }
}

}  // namespace rankcast
