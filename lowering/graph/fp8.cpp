#include "lowering/graph/fp8.hpp"

namespace rankcast::graph {

Oriented in_fp8(Tracer& t, const Tensor& x, bool along_rows, bool along_columns) {
  const Fp8Format& format = t.types.fp8_format;
  const Tensor largest =
      format.scans_for_maximum ? t.opaque(Pattern::reduction, "largest magnitude", {DType::fp32, 1}, {x}) : Tensor();
  // A weight is one long column, and an activation has scales in each row.
  const Shape shape = x.width == 1 ? Shape{DType::fp8, format.bytes(x.elements.scale)}
                                   : Shape{DType::fp8, x.rows(), format.bytes(x.width)};
  if (!format.two_orientations || along_rows != along_columns) {
    const Tensor copy = t.pointwise("fp8 copy", shape, {x, largest});
    return {kept_if(along_rows, copy), kept_if(along_columns, copy)};
  }
  Oriented copies{t.empty("fp8 copy", shape)};
  copies.along_columns = t.empty("transposed fp8 copy", shape);
  t.builder.launch(kernel::Opaque{}, {x, out(copies.along_rows), out(copies.along_columns)});
  return copies;
}

Tensor fp8_weight(Tracer& t, const Tensor& weight) {
  if (!t.code.transformer_engine || weight.storage) return in_fp8(t, weight, true, false).along_rows;
  Tensor narrow = weight;
  narrow.dtype = DType::fp8;
  return narrow;
}

}  // namespace rankcast::graph
