#include "lowering/graph/exchange.hpp"

#include <utility>

namespace rankcast::graph {
namespace {

Shape shard_shape(const Tracer& t, const Tensor& whole) {
  return whole.shape().tall({t.layout.share(whole.rows().scale), whole.elements.counts});
}

Tensor own_part(const Tracer& t, const Tensor& whole) {
  const Shape shard = shard_shape(t, whole);
  return whole.part(t.layout.tp_index * shard.rows.scale * shard.width, shard);
}

Tensor own_rows(Tracer& t, const Tensor& whole) { return t.copy("sequence shard", own_part(t, whole), whole.dtype); }

Tensor exchanged(Tracer& t, const Tensor& x, const Collective& collective, Extent rows) {
  Tensor y = t.empty("exchanged rows", x.shape().tall(rows));
  t.builder.collective(collective, x, y);
  return y;
}

Tensor exchange_both_ways(Tracer& t, const Tensor& x, const Collective& there, Extent rows) {
  Collective back = there;
  std::swap(back.sent, back.received);
  return t.tape.record(exchanged(t, x, there, rows), {x.slot},
                       [&t, back, own = x.rows()](Step& step) { step.dx[0] = exchanged(t, step.dy[0], back, own); });
}

/// Tensor-parallel ranks that all have the tensor send a part each, and the receivers gather it: DeepSpeed's pipeline
/// and Megatron-LM before Transformer Engine do so.
bool sends_parts(const Tracer& t) {
  const RankLayout& layout = t.layout;
  return layout.tp > 1 && !layout.sequence_parallel && !t.code.transformer_engine && layout.tokens() % layout.tp == 0;
}

}  // namespace

Tensor receive_from_stage(Tracer& t, GroupRole link, const char* name) {
  const Count rows = sends_parts(t) ? t.layout.tokens() / t.layout.tp : t.layout.stream_rows();
  Tensor tensor = t.empty(name, {stream_dtype(t.model, t.types), rows, t.model.hidden});
  t.builder.receive(t.builder.group(t.placement.incoming(link)), tensor);
  // Megatron waits for each exchange, so its host starts every pass with no lead. Interleaving overlaps them instead.
  if (t.code.host_awaits_stage && t.layout.chunks == 1) t.builder.wait_stream(Stream::host, Stream::compute);
  return sends_parts(t) ? gathered_rows(t, tensor) : tensor;
}

void send_to_stage(Tracer& t, GroupRole link, const Tensor& tensor) {
  const Stream stream = link == GroupRole::forward_link ? Stream::send_forward : Stream::send_backward;
  t.builder.wait_stream(stream, Stream::compute);
  const auto scope = t.builder.on(stream);
  t.builder.send(t.builder.group(t.placement.outgoing(link)), sends_parts(t) ? own_part(t, tensor) : tensor);
  Recorder::record_stream(tensor, stream);
}

Tensor gathered_rows(Tracer& t, const Tensor& shard, Stream stream) {
  Tensor whole = t.empty("gathered sequence", shard.shape().tall(shard.rows() * t.layout.tp));
  t.builder.wait_stream(stream, Stream::compute);
  const auto scope = t.builder.on(stream);
  t.builder.all_gather(t.group(GroupRole::tensor), shard, whole);
  return whole;
}

Tensor reduced_rows(Tracer& t, Tensor partial, Stream stream) {
  if (!t.layout.sequence_parallel) partial = t.writable(std::move(partial));
  Tensor sum = t.layout.sequence_parallel ? t.empty("sequence shard", shard_shape(t, partial)) : partial;
  t.builder.wait_stream(stream, Stream::compute);
  const auto scope = t.builder.on(stream);
  const auto kind = t.layout.sequence_parallel ? CollectiveKind::reduce_scatter : CollectiveKind::all_reduce;
  t.builder.collective({kind, t.group(GroupRole::tensor)}, partial, sum);
  return sum;
}

Tensor enter_tensor_region(Tracer& t, const Tensor& x) {
  if (t.layout.tp == 1) return x;
  return t.tape.record(t.layout.sequence_parallel ? gathered_rows(t, x) : x, {x.slot},
                       [&t](Step& step) { step.dx[0] = reduced_rows(t, step.take()); });
}

Tensor leave_tensor_region(Tracer& t, Tensor x) {
  if (t.layout.tp == 1) return x;
  const SlotId slot = x.slot;
  return t.tape.record(reduced_rows(t, std::move(x)), {slot}, [&t](Step& step) {
    step.dx[0] = t.layout.sequence_parallel ? gathered_rows(t, step.dy[0]) : step.take();
  });
}

Tensor keep_own_rows(Tracer& t, const Tensor& x) {
  return t.tape.record(own_rows(t, x), {x.slot}, [&t](Step& step) { step.dx[0] = gathered_rows(t, step.dy[0]); });
}

Tensor restore_all_rows(Tracer& t, const Tensor& x) {
  return t.tape.record(gathered_rows(t, x), {x.slot}, [&t](Step& step) { step.dx[0] = own_rows(t, step.dy[0]); });
}

Tensor all_to_all(Tracer& t, const Tensor& x, GroupRole role) {
  if (t.placement.size(role) == 1) return x;
  return exchange_both_ways(t, x, {CollectiveKind::all_to_all, t.group(role)}, x.rows());
}

}  // namespace rankcast::graph
