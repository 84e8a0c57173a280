#include "lowering/graph/hyper_connection.hpp"

#include "lowering/graph/eager.hpp"
#include "lowering/graph/fused_function.hpp"
#include "lowering/graph/layers.hpp"
#include "lowering/graph/linear.hpp"

namespace rankcast::graph {
namespace {

/// modeling_qwen4_exp.py, Qwen4ExpTextGatedResidual.forward.
StreamReading read_through_gates(Tracer& t, const Tensor& streams, const HyperConnection& connection) {
  const Tensor normed = normalize(t, streams, connection.norm);
  Tensor gates = function_of_input(t, scale(t, linear(t, normed, connection.gate_down, "low-rank gate")), "activation");
  gates = function_of_output(t, linear(t, gates, connection.gate_up, "stream gates"), "stream gates");
  StreamReading read{reduce_to(t, multiply(t, gates, normed), streams.shape().wide(t.model.hidden))};
  if (connection.mixer)
    read.weights = function_of_output(t, linear(t, normed, connection.mixer, "stream weights"), "stream weights");
  return read;
}

}  // namespace

/// DeepseekV4HyperConnection.forward and DeepseekV4HyperHead.forward.
StreamReading read_streams(Tracer& t, const Tensor& streams, const HyperConnection& connection) {
  const ModuleCall call(t, connection.module);
  if (connection.gate_up) return read_through_gates(t, streams, connection);
  const Shape one = streams.shape().wide(t.model.hidden);
  Tensor weights = normalize(t, t.code.fused ? streams : cast(t, streams, DType::fp32), connection.norm);
  weights = (t.code.fused ? linear : linear_in_fp32)(t, weights, connection.mixer, "stream weights");
  weights = apply_fused(t, {weights, t.weight(connection.scale), t.weight(connection.base)},
                        {.name = "stream weights", .output = weights.shape().as(DType::fp32)});
  if (t.code.fused) return {apply_fused(t, {streams, weights}, {.name = "layer input", .output = one}), weights};
  // Each of Sinkhorn's steps divides by the sums of rows and then of columns.
  for (Count division = 0; division < 2 * connection.sinkhorn_steps; ++division) {
    const Tensor sums = shift(t, reduce_to(t, weights, weights.shape().wide(t.model.streams)));
    weights = multiply(t, weights, sums, "stream weights");
  }
  const Tensor summed = reduce_to(t, multiply(t, weights, streams), one.as(DType::fp32));
  return {cast(t, summed, streams.dtype), weights};
}

/// DeepseekV4DecoderLayer.forward, and Qwen4's, which leaves the streams unmixed.
Tensor write_streams(Tracer& t, const Tensor& result, const Tensor& streams, const Tensor& weights,
                     const HyperConnection& connection) {
  const FusedFunction product{.name = "residual stream", .output = streams.shape()};
  if (t.code.fused) return apply_fused(t, {result, streams, weights}, product);
  const Tensor spread = apply_fused(t, {result, weights}, product);
  const Tensor mixed = connection.gate_up ? streams : apply_fused(t, {streams, weights}, product);
  return add(t, spread, mixed, "residual stream");
}

}  // namespace rankcast::graph
