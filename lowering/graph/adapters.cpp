// peft/tuners/lora/: layer.py, Linear.forward and ParamWrapper; bnb.py, Linear4bit.forward; dora.py, DoraLinearLayer.
#include "lowering/graph/adapters.hpp"

#include "lowering/graph/eager.hpp"
#include "lowering/graph/linear.hpp"
#include "lowering/graph/views.hpp"

namespace rankcast::graph {
namespace {

/// Without autocast, fp32 adapters compute in fp32. The executor's matmuls have one type.
DType adapter_matmul_dtype(const Tracer& t) {
  return t.types.autocast || t.code.native ? t.types.compute : t.types.adapters;
}

Tensor adapter_matmul(Tracer& t, const Tensor& x, ParameterId adapter, const char* name) {
  const ModuleCall call(t, t.owner_of(adapter));
  const DType dtype = adapter_matmul_dtype(t);
  const Tensor input = cast(t, x, dtype);
  const Tensor weight = dtype == t.types.compute ? matmul_weight(t, adapter) : t.weight(adapter);
  return matmul(t, input, weight, {},
                {.out = t.values_of(adapter) / x.width, .name = name, .custom = t.code.custom_linear});
}

Tensor low_rank_product(Tracer& t, Tensor x, const Linear& layer) {
  x = adapter_matmul(t, x, layer.lora_a, "adapter state");
  return adapter_matmul(t, x, layer.lora_b, "adapter output");
}

/// Each adapter casts its input for itself, so layers that read one tensor each save their own copy of it. Under
/// autocast, those of a quantised layer leave that to the matmul.
Tensor adapter_input(Tracer& t, const Tensor& x, bool quantised) {
  return quantised && t.types.autocast ? x : cast(t, x, t.types.adapter_inputs);
}

/// By alpha / rank, which the native runtime takes to be 1.
Tensor scaled_update(Tracer& t, const Tensor& update) {
  return t.code.native || t.code.compiled ? update : scale(t, update);
}

/// PEFT gets the adapters' product by running them on an identity matrix. Its graph, which is never used, holds that.
struct AdapterProduct {
  Tensor product, identity;
};

AdapterProduct adapter_product(Tracer& t, const Linear& layer) {
  const bool saves = t.tape.recording;
  const ScopedValue recording(t.tape.recording, false);
  const ScopedValue<std::vector<SlotId>*> uncounted(t.tape.skipped_parameters, nullptr);
  const Tensor made = t.zeros("identity (DoRA)", {t.types.adapter_inputs, layer.in, layer.in});
  const Tensor identity = cast(t, made, adapter_matmul_dtype(t));
  return {low_rank_product(t, identity, layer), kept_if(saves, identity)};
}

Tensor adapted_row_norms(Tracer& t, const Tensor& weight, const Tensor& product, Count rows) {
  const Tensor adapted = add(t, weight, scale(t, product), "adapted weight");
  return reduce_to(t, adapted, {weight.dtype, rows});
}

/// With dropout, the frozen layer runs again on the dropped input.
Tensor dora_update(Tracer& t, const Tensor& x, const Tensor& base, const Linear& layer, bool dropped) {
  AdapterProduct whole = adapter_product(t, layer);
  whole.product = cast(t, whole.product, x.dtype);
  Tensor weight = t.weight(layer.weight);
  if (weight.dtype == DType::uint8)
    weight = t.pointwise("dequantised weight", {t.types.compute, t.values_of(layer.weight)}, {weight});
  weight = cast(t, weight, x.dtype);
  const Tensor factors =
      multiply(t, t.weight(layer.magnitude), adapted_row_norms(t, weight, whole.product, layer.out), "DoRA's factors");
  const Tensor update = low_rank_product(t, x, layer);
  const DType dtype = adapter_matmul_dtype(t);
  const Tensor frozen = dropped               ? matmul(t, cast(t, x, dtype), cast(t, weight, dtype), {},
                                                       {.out = layer.out, .custom = t.code.custom_linear})
                        : layer.bias != kNone ? shift(t, base)
                                              : base;
  const Tensor rescaled = multiply(t, shift(t, factors), frozen, "rescaled output");
  const Tensor scaled = scaled_update(t, multiply(t, factors, update, "adapter output"));
  return add(t, rescaled, scaled, "adapter output");
}

/// PEFT's layer also calls its base_layer and its dropout, as modules, and ZeRO-3 hooks both in both passes.
Tensor call_inner_modules(Tracer& t, Tensor y) {
  constexpr Count kModules = 2;
  if (t.code.native || t.code.compiled) return y;
  t.builder.host_task(HostTask::module_call, kModules);
  if (!t.code.custom_linear) return y;
  t.builder.host_task(HostTask::shard_hook, 2 * kModules);
  const SlotId slot = y.slot;
  return t.tape.record(std::move(y), {slot}, [&t](Step& step) {
    t.builder.host_task(HostTask::shard_hook, 2 * kModules);
    step.dx[0] = step.take();
  });
}

}  // namespace

Tensor add_adapter(Tracer& t, const Tensor& x, const Tensor& base, const Linear& layer) {
  const bool quantised = t.weight(layer.weight).dtype == DType::uint8;
  const Tensor input = adapter_input(t, x, quantised);
  const double probability = t.scenario.lora_dropout;
  const Tensor update =
      layer.magnitude == kNone
          ? scaled_update(t, low_rank_product(t, dropout(t, input, probability), layer))
          : dora_update(t, dropout(t, input, probability), base, layer, probability > 0 && t.loop.drops_out);
  const Tensor sum = call_inner_modules(t, add(t, base, update, "adapted output"));
  return quantised && t.types.autocast ? sum : cast(t, sum, base.dtype);
}

Tensor add_expert_adapter(Tracer& t, const Tensor& x, const Tensor& base, const Tensor& a, const Tensor& b) {
  const Count rank = t.scenario.lora_rank, projections = a.elements.scale / (rank * x.width);
  const DType dtype = adapter_matmul_dtype(t);
  const std::vector<Tensor> downs = split_rows(t, a, projections), ups = split_rows(t, b, projections);
  std::vector<Tensor> updates;
  for (std::size_t index = 0; index < downs.size(); ++index) {
    Tensor y = cast(t, dropout(t, adapter_input(t, x, t.scenario.quantize_experts), t.scenario.lora_dropout), dtype);
    y = matmul(t, y, cast(t, downs[index], dtype), {}, {.out = rank, .name = "adapter state"});
    y = matmul(t, y, cast(t, ups[index], dtype), {}, {.out = base.width / projections, .name = "adapter output"});
    updates.push_back(scaled_update(t, y));
  }
  const Tensor update = updates.size() == 1
                            ? updates[0]
                            : concatenate(t, updates[0], updates[1], base.shape().as(dtype), "adapter output");
  return cast(t, add(t, base, update, "adapted output"), base.dtype);
}

Tensor expert_weights(Tracer& t, ParameterId stack, StackedAdapter adapter) {
  Tensor weights = t.weight(stack);
  const bool adapted = adapter && !t.reference;
  const Shape shape{weights.dtype == DType::uint8 ? t.types.compute : weights.dtype, t.values_of(stack)};
  // axolotl/monkeypatch/moe_quant.py expands a whole stack whenever it is read, and autograd saves that.
  if (weights.dtype == DType::uint8 && (adapted || t.scenario.quantize_experts))
    weights = t.pointwise("dequantised experts", shape, {weights});
  if (!adapted) return weights;

  // One baddbmm makes a whole adapted copy of the stack, whose gradient is as large.
  const Tensor a = cast(t, t.weight(adapter.a), shape.dtype), b = cast(t, t.weight(adapter.b), shape.dtype);
  const kernel::Opaque product{Pattern::pointwise, 2.0 * static_cast<double>(shape.rows.scale * t.scenario.lora_rank)};
  return t.tape.record(t.compute(product, "adapted experts", shape, {weights, a, b}), {a.slot, b.slot},
                       [&t, product, a, b](Step& step) {
                         step.dx[0] = t.compute(product, "adapter gradient", a.shape(), {step.dy[0], b});
                         step.dx[1] = t.compute(product, "adapter gradient", b.shape(), {step.dy[0], a});
                       });
}

}  // namespace rankcast::graph
