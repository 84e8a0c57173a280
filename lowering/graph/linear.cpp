// megatron/core/tensor_parallel/layers.py, LinearWithGradAccumulationAndAsyncCommunication; and torch.nn.Linear.
#include "lowering/graph/linear.hpp"

#include <algorithm>
#include <utility>

#include "lowering/graph/adapters.hpp"
#include "lowering/graph/eager.hpp"
#include "lowering/graph/exchange.hpp"
#include "lowering/graph/fp8.hpp"
#include "lowering/graph/tensor_overlap.hpp"
#include "lowering/graph/views.hpp"

namespace rankcast::graph {
namespace {

using kernel::Transpose;

/// The three matmuls of y[rows, out] = x[rows, in] · weight.
struct LinearMatmuls {
  MatmulForm form;
  Extent rows;
  Count in = 0;

  [[nodiscard]] Kernel over_rows(Count n, Count k, bool reads_transposed) const {
    const Transpose layout = reads_transposed ? Transpose::a_bt : Transpose::a_b;
    if (form.groups > 0) return kernel::GroupedMatmul{form.groups, rows, form.split, n, k, layout, false, form.fp8};
    return kernel::Matmul{rows, n, k, layout, false, form.fp8};
  }
  [[nodiscard]] Kernel output() const { return over_rows(form.out, in, !form.transposed); }
  [[nodiscard]] Kernel input_gradient() const { return over_rows(in, form.out, form.transposed); }
  [[nodiscard]] Kernel weight_gradient(bool accumulate) const {
    const auto [m, n] = form.transposed ? std::pair(in, form.out) : std::pair(form.out, in);
    if (form.groups == 0) return kernel::Matmul{m, n, rows, Transpose::at_b, accumulate, form.fp8};
    return kernel::GroupedMatmul{form.groups, rows, form.split, m, n, Transpose::at_b, accumulate, form.fp8};
  }
};

void launch_matmul(Tracer& t, const Kernel& kernel, const Operand& a, const Operand& b, const Operand& bias,
                   const Operand& result) {
  if (std::holds_alternative<kernel::Matmul>(kernel)) {
    t.builder.launch(kernel, {a, b, bias, result});
  } else {
    t.builder.launch(kernel, {a, b, result});
  }
}

/// Quantised weights are expanded for each matmul.
Tensor readable_weight(Tracer& t, const Tensor& weight, const LinearMatmuls& matmuls) {
  if (weight.dtype == DType::uint8) {
    const Count rows = matmuls.form.out * std::max<Count>(matmuls.form.groups, 1);
    return t.pointwise("dequantised weight", {t.types.compute, rows, matmuls.in}, {weight});
  }
  return matmuls.form.fp8 ? fp8_weight(t, weight) : weight;
}

/// A matmul with a weight, over any of its rows.
MatmulOfRows by_rows(Tracer& t, LinearMatmuls matmuls, Kernel (LinearMatmuls::*kernel)() const, const Operand& weight,
                     const Operand& bias) {
  return [&t, matmuls, kernel, weight, bias](Count rows, const Operand& input, const Operand& output) mutable {
    matmuls.rows = rows;
    launch_matmul(t, (matmuls.*kernel)(), input, weight, bias, output);
  };
}

struct MatmulBackward {
  Tracer& t;
  LinearMatmuls matmuls;
  Tensor x, weight;

  /// Autograd's own linear layer reshapes or transposes its gradients.
  [[nodiscard]] bool ends_in_view() const { return !t.code.native && !matmuls.form.custom; }

  [[nodiscard]] Tensor input_gradient(const Tensor& dy, DType dtype) const {
    const Tensor readable = readable_weight(t, weight, matmuls);
    Tensor dx = t.empty("input gradient", {dtype, matmuls.rows, matmuls.in});
    launch_matmul(t, matmuls.input_gradient(), dy, readable, {}, out(dx));
    dx.viewed = ends_in_view();
    return dx;
  }

  /// Megatron's function must still return a gradient, for its hook to fire. Transformer Engine's are resident.
  void return_placeholder() const {
    if (t.code.transformer_engine && t.held.parameters[weight.slot].layer != kNone) return;
    const Count experts = std::max<Count>(1, matmuls.form.groups);
    t.empty("placeholder gradient", weight.shape().tall(weight.elements.scale / experts));
  }

  [[nodiscard]] Tensor weight_gradient(const Tensor& dy, const Tensor& input) const {
    const Operand main = t.main_gradient(weight);
    Tensor dw = main ? Tensor() : t.empty("weight gradient", weight.shape());
    const bool transposed = matmuls.form.transposed;
    launch_matmul(t, matmuls.weight_gradient(static_cast<bool>(main)), transposed ? input : dy, transposed ? dy : input,
                  {}, main ? main : out(dw));
    dw.viewed = ends_in_view();
    if (main && t.code.placeholder_gradients) return_placeholder();
    return dw;
  }

  /// The gradient of a reduced output is gathered beside the input gradient. Returns that; `dy` becomes whole.
  [[nodiscard]] Tensor input_gradient_while_gathering(Oriented& dy, DType dtype) const {
    const Tensor readable = readable_weight(t, weight, matmuls);
    Tensor dx = t.empty("input gradient", {dtype, matmuls.rows, matmuls.in});
    dy.along_columns = multiply_while_gathering(t, dy.along_rows, dx,
                                                by_rows(t, matmuls, &LinearMatmuls::input_gradient, readable, {}));
    return dx;
  }

  /// In a matmul that opens a region, the input's gather hides behind the input gradient, and that gradient's
  /// reduction behind the weight gradient.
  void operator()(Step& step) const {
    const MatmulForm& form = matmuls.form;
    const Tensor& whole_dy = step.dy[0];
    const bool regathers = form.opens_region && t.layout.sequence_parallel && step.wants(1);
    Oriented dy{whole_dy, whole_dy};
    if (form.fp8) dy = in_fp8(t, whole_dy, true, step.wants(1) && !form.closes_region);
    Tensor input = form.fp8 && x && x.dtype != DType::fp8 ? in_fp8(t, x, false, true).along_columns : x;
    if (regathers) input = gathered_rows(t, input, Stream::exchange);
    Tensor partial;
    if (form.closes_region) {
      partial = input_gradient_while_gathering(dy, whole_dy.dtype);
    } else if (step.wants(0)) {
      partial = input_gradient(dy.along_rows, whole_dy.dtype);
    }
    if (regathers) t.builder.wait_stream(Stream::compute, Stream::exchange);
    if (form.opens_region && partial) {
      step.dx[0] = reduced_rows(t, t.layout.sequence_parallel ? partial : std::exchange(partial, {}), Stream::exchange);
    } else {
      step.dx[0] = std::move(partial);
    }
    if (step.wants(1)) {
      t.tape.weight_gradient(step, 1,
                             [*this, columns = dy.along_columns, input] { return weight_gradient(columns, input); });
    }
    if (step.wants(2)) {
      const bool own_kernel = t.code.native || t.code.transformer_engine || t.code.compiled;
      const Tensor scratch = own_kernel ? Tensor() : t.row_sum_scratch(whole_dy.shape());
      step.dx[2] = t.compute(kernel::ColumnSum{form.out}, "bias gradient", {whole_dy.dtype, form.out}, {whole_dy});
    }
    if (form.opens_region) t.builder.wait_stream(Stream::compute, Stream::exchange);
  }
};

/// The forward matmul, with the collective that belongs to it.
Tensor output_of(Tracer& t, const LinearMatmuls& matmuls, const Tensor& input, const Tensor& weight, const Tensor& bias,
                 DType dtype) {
  const MatmulForm& form = matmuls.form;
  const bool sharded = form.opens_region && t.layout.sequence_parallel;
  const bool gathers_beside = sharded && t.code.overlaps_tensor_traffic;
  const Tensor whole = sharded && !gathers_beside ? gathered_rows(t, input) : input;
  const Tensor readable = readable_weight(t, weight, matmuls);
  const Shape shape{dtype, matmuls.rows, form.out};
  if (form.closes_region) {
    return multiply_while_scattering(t, input, shape, by_rows(t, matmuls, &LinearMatmuls::output, readable, bias));
  }
  Tensor y = t.empty(form.name, shape);
  if (gathers_beside) {
    multiply_while_gathering(t, input, y, by_rows(t, matmuls, &LinearMatmuls::output, readable, bias));
  } else {
    launch_matmul(t, matmuls.output(), whole, readable, bias, out(y));
  }
  if (form.custom) t.saved_here();
  return y;
}

/// In place.
Tensor add_bias(Tracer& t, Tensor y, const Tensor& bias) {
  t.builder.launch(kernel::AddBias{y.width}, {y, bias, out(y)});
  const SlotId slot = y.slot;
  return t.tape.record(std::move(y), {slot, bias.slot}, [&t, shape = bias.shape()](Step& step) {
    if (step.wants(1))
      step.dx[1] = t.compute(kernel::ColumnSum{step.dy[0].width}, "bias gradient", shape, {step.dy[0]});
    step.dx[0] = step.take();
  });
}

MatmulForm form_of(const Tracer& t, ParameterId weight, Count in, const char* name) {
  return {.out = t.values_of(weight) / in, .name = name, .custom = t.code.custom_linear};
}

struct LayerOptions {
  bool opens_region = false;
  bool closes_region = false;
  bool with_bias = true;
  bool narrows = true;
};

Tensor base_matmul(Tracer& t, const Tensor& x, const Linear& layer, const char* name, LayerOptions options) {
  Tensor input = contiguous(t, x);
  input = cast(t, input, t.types.compute);
  const Tensor weight = matmul_weight(t, layer.weight);
  const Tensor bias = options.with_bias ? matmul_weight(t, layer.bias) : Tensor();
  MatmulForm form = form_of(t, layer.weight, x.width, name);
  form.transposed = layer.transposed;
  form.custom &= !layer.transposed;
  form.fp8 = t.types.fp8 && options.narrows && layer.module != t.model.head.module;
  form.opens_region = options.opens_region;
  form.closes_region = options.closes_region;
  const Tensor y = matmul(t, input, weight, bias, form);
  return weight.dtype == DType::uint8 ? cast(t, y, x.dtype) : y;  // bitsandbytes/nn/modules.py, Linear4bit.forward
}

Tensor apply_layer(Tracer& t, const Tensor& x, const Linear& layer, const char* name, LayerOptions options) {
  const Tensor y = base_matmul(t, x, layer, name, options);
  return layer.lora_a == kNone || t.reference ? y : add_adapter(t, x, y, layer);
}

}  // namespace

Tensor matmul_weight(Tracer& t, ParameterId parameter) {
  Tensor weight = t.weight(parameter);
  if (!weight || weight.dtype == DType::uint8 || weight.dtype == t.types.compute) return weight;
  Tensor copy = cast(t, weight, t.types.compute);
  // A model that only runs under no_grad has not been frozen.
  if (t.autocast_cache != nullptr && (weight.tracked() || t.running_model != 0)) t.autocast_cache->push_back(copy);
  return copy;
}

Tensor matmul(Tracer& t, const Tensor& x, const Tensor& weight, const Tensor& bias, const MatmulForm& form) {
  const bool sharded = form.opens_region && t.layout.sequence_parallel;
  const LinearMatmuls matmuls{form, x.rows() * (sharded ? t.layout.tp : 1), x.width};
  const bool saves = weight.tracked() || form.custom;
  // megatron/core/extensions/transformer_engine.py, set_save_original_input.
  const bool saves_original = x.saved_anyway && !t.types.fp8_format.keeps_history;
  Oriented input{x, x};
  if (form.fp8) input = in_fp8(t, x, true, saves && t.tape.recording && !saves_original);
  Tensor y = output_of(t, matmuls, input.along_rows, weight, bias, x.dtype);
  return t.tape.record(std::move(y), {x.slot, weight.slot, bias.slot},
                       MatmulBackward{t, matmuls, kept_if(saves, saves_original ? x : input.along_columns), weight});
}

Tensor linear(Tracer& t, const Tensor& x, const Linear& layer, const char* name) {
  const ModuleCall call(t, layer.module);
  return apply_layer(t, x, layer, name, {});
}

Tensor linear_in_16_bits(Tracer& t, const Tensor& x, const Linear& layer, const char* name) {
  const ModuleCall call(t, layer.module);
  return apply_layer(t, x, layer, name, {.narrows = false});
}

Tensor linear_in_fp32(Tracer& t, const Tensor& x, const Linear& layer, const char* name) {
  const ModuleCall call(t, layer.module);
  const Tensor input = cast(t, x, DType::fp32);
  const Tensor weight = cast(t, t.weight(layer.weight), DType::fp32);
  const Tensor bias = cast(t, t.weight(layer.bias), DType::fp32);
  return matmul(t, input, weight, bias, form_of(t, layer.weight, x.width, name));
}

Tensor column_input(Tracer& t, const Tensor& x) {
  return t.code.region_entry == RegionEntry::shared ? enter_tensor_region(t, x) : x;
}

Tensor column_linear(Tracer& t, const Tensor& x, const Linear& layer, const char* name) {
  const ModuleCall call(t, layer.module);
  const RegionEntry entry = t.code.region_entry;
  const Tensor input = entry == RegionEntry::each_layer ? enter_tensor_region(t, x) : x;
  return apply_layer(t, input, layer, name, {.opens_region = t.layout.tp > 1 && entry == RegionEntry::in_matmul});
}

Tensor row_linear(Tracer& t, const Tensor& x, const Linear& layer, const char* name) {
  const ModuleCall call(t, layer.module);
  // The bias must be added once, after the sum.
  const bool bias_after_sum = t.layout.tp > 1 && !t.code.defers_bias && layer.bias != kNone;
  const bool overlaps = t.code.overlaps_tensor_traffic && layer.lora_a == kNone;
  Tensor y = apply_layer(t, x, layer, name, {.closes_region = overlaps, .with_bias = !bias_after_sum});
  if (!overlaps) y = leave_tensor_region(t, std::move(y));
  return bias_after_sum ? add_bias(t, std::move(y), t.weight(layer.bias)) : y;
}

}  // namespace rankcast::graph
