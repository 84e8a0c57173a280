#include "lowering/graph/model_graph.hpp"

#include <algorithm>
#include <utility>

#include "lowering/graph/engine_buffers.hpp"
#include "lowering/graph/exchange.hpp"
#include "lowering/graph/executable.hpp"
#include "lowering/graph/layers.hpp"
#include "lowering/graph/recompute.hpp"

namespace rankcast::graph {
namespace {

struct Batch {
  Tensor tokens, labels;
};

Batch draw_batch(Tracer& t, bool with_labels) {
  const Scenario& scenario = t.scenario;
  const Shape shape{t.code.native ? DType::int32 : DType::int64, t.layout.tokens()};
  Batch batch{t.empty("tokens", shape), with_labels ? t.empty("labels", shape) : Tensor()};
  t.builder.launch(kernel::DrawTokens{.batch = t.layout.batch,
                                      .length = t.layout.length,
                                      .first_position = t.layout.first_position,
                                      .seq_len = scenario.seq_len,
                                      .vocab = t.model.vocab,
                                      .first_sample = t.placement.batch_index() * scenario.micro_batch,
                                      .sample_stride = scenario.dp() * scenario.micro_batch,
                                      .global_batch = scenario.global_batch()},
                   {out(batch.tokens), out(batch.labels)});
  return batch;
}

Tensor run_blocks(Tracer& t, Tensor x, Count chunk) {
  const SharedTables tables = make_shared_tables(t, x.dtype);
  OffloadedCheckpoints offloaded(t);
  const auto [first, end] = t.layout.layers_of(chunk);
  // Each recomputation repeats a layer's tensors and the backward pass makes as many again, so a pass that will have
  // too many shows it early.
  const Count repeats = 2 + (t.scenario.recompute == Recompute::full ? 1 : 0) + (t.scenario.tiled_mlp ? 1 : 0);
  const Count layer_budget = kMostTensors / repeats / std::max<Count>(end - first, 1);
  const Count earlier = std::ssize(t.builder.program().buffers) + kMostTensors / 100;  // layers may be unequal
  for (Count layer = first; layer < end; ++layer) {
    const ScopedValue budget(t.most_tensors, earlier + (layer - first + 1) * layer_budget);
    const Block& block = t.model.blocks[layer];
    const ModuleCall call(t, block.module);
    const auto region = [&t, &block, tables](std::span<const Tensor> inputs) {
      return decoder_block(t, inputs[0], block, tables);
    };
    if (t.scenario.recompute != Recompute::full) {
      x = region({&x, 1});
    } else if (t.scenario.activation_offload) {
      x = offloaded(x, region);
    } else {
      x = checkpoint(t, {&x, 1}, usual_rerun(t), region);
    }
  }
  return x;
}

/// The slots of what a chunk receives and sends, if it does.
struct ChunkEnds {
  SlotId input = kNone, output = kNone;
};

Tensor run_trunk(Tracer& t, Count chunk, const Tensor& tokens, const Tensor& received) {
  const ModuleCall call(t, t.model.trunk);
  const Tensor input = received ? received : embed(t, tokens);
  const Tensor output = run_blocks(t, input, chunk);
  return t.layout.ends_model(chunk) ? normalize(t, output, t.model.final_norm) : output;
}

ChunkEnds run_model(Tracer& t, Count chunk) {
  const bool begins = t.layout.begins_model(chunk);
  const bool ends = t.layout.ends_model(chunk);
  const Batch batch = begins || ends ? draw_batch(t, ends) : Batch();
  const Tensor input = begins ? Tensor() : t.tape.watch(receive_from_stage(t, GroupRole::forward_link, "stage input"));
  const ModuleCall call(t, kRootModule);
  const Tensor output = run_trunk(t, chunk, batch.tokens, input);
  if (ends) {
    add_loss(t, output, batch.labels);
  } else {
    send_to_stage(t, GroupRole::forward_link, output);
  }
  return {input.slot, output.slot};
}

ChunkEnds trace_forward(Tracer& t, Count chunk) {
  const ScopedValue category(t.category, Category::activations);
  std::vector<Tensor> weight_casts;
  const ScopedValue caching(t.autocast_cache, &weight_casts);
  const ChunkEnds ends = run_model(t, chunk);
  if (t.loop.reference != ReferenceModel::none) {
    const ScopedValue recording(t.tape.recording, false);
    const ScopedValue reference(t.reference, true);
    run_model(t, chunk);
  }
  return ends;
}

void trace_backward(Tracer& t, Count chunk, const ChunkEnds& ends) {
  const ScopedValue category(t.category, Category::temporaries);
  if (!t.layout.ends_model(chunk)) {
    t.tape.accumulate(ends.output, receive_from_stage(t, GroupRole::backward_link, "stage output gradient"));
  }
  t.tape.unwind();
  if (!t.layout.begins_model(chunk)) send_to_stage(t, GroupRole::backward_link, t.tape.take_gradient(ends.input));
  t.tape.finish_chunk(static_cast<std::int32_t>(chunk));
}

}  // namespace
}  // namespace rankcast::graph

namespace rankcast {

ModelGraph trace_model(const Scenario& scenario, const Placement& placement) {
  if (scenario.runtime == Runtime::native) graph::require_executable(scenario);
  graph::Tracer tracer(scenario, placement);
  graph::allocate_engine_buffers(tracer);
  std::vector<Op> setup = tracer.builder.take_ops();
  std::vector<Chunk> chunks(scenario.vpp);
  for (Count chunk = 0; chunk < scenario.vpp; ++chunk) {
    const graph::ChunkEnds ends = graph::trace_forward(tracer, chunk);
    chunks[chunk].forward = tracer.take_pass();
    graph::trace_backward(tracer, chunk, ends);
    chunks[chunk].carried_over = tracer.auxiliary_losses.carry_into(chunks[chunk].forward, tracer);
    chunks[chunk].backward = tracer.take_pass();
  }
  return tracer.finish(std::move(setup), std::move(chunks));
}

}  // namespace rankcast
