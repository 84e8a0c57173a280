// After deepspeed/runtime/zero/stage3.py: __reduce_and_partition_ipg_grads;
// deepspeed/runtime/comm/coalesced_collectives.py: reduce_scatter_coalesced, all_to_all_quant_reduce.
#include "lowering/deepspeed/shard_reduction.hpp"

#include <algorithm>

namespace rankcast::zero {

ShardReducer::ShardReducer(Engine& engine, const std::vector<Shard>& shards, Receiver receiver)
    : engine_(engine),
      shards_(shards),
      receiver_(std::move(receiver)),
      stream_(engine.scenario.overlap_comm ? Stream::reduce : Stream::compute) {
  for (EventId& event : recent_flushes_) event = engine.builder.declare_event();
}

void ShardReducer::start() {
  ProgramBuilder& builder = engine_.builder;
  if (engine_.config.contiguous_gradients) {
    bucket_ = builder.allocate("gradient bucket (reduce_bucket_size)", engine_.types.reduction,
                               engine_.config.reduce_bucket_size, Category::buckets);
    Count wide = 0;
    for (LocalId id = 0; id < std::ssize(engine_.parameters); ++id) {
      if (engine_.parameters[id].trainable && reduction_dtype(id) != bucket_.dtype)
        wide += engine_.parameters[id].elements;
    }
    if (wide > 0)
      fp32_bucket_ = builder.allocate("gradient bucket (fp32)", DType::fp32,
                                      std::min(wide, engine_.config.reduce_bucket_size), Category::buckets);
  }
  if (!quantizes() || !engine_.config.loco) return;
  Count elements = 0;
  for (const LocalParameter& parameter : engine_.parameters) elements += parameter.trainable ? parameter.elements : 0;
  builder.allocate("quantisation errors (LoCo)", DType::uint8,
                   elements + elements / engine_.lowering.placement.size(GroupRole::node), Category::gradients);
}

DType ShardReducer::reduction_dtype(LocalId parameter) const {
  return engine_.parameters[parameter].dtype == engine_.types.compute ? engine_.types.reduction : DType::fp32;
}

void ShardReducer::add(LocalId parameter, const Operand& gradient) {
  ProgramBuilder& builder = engine_.builder;
  const Count elements = gradient.elements.scale;
  const Count capacity = engine_.config.reduce_bucket_size;
  if (!waiting_.empty() &&
      (shards_[waiting_[0].parameter].role != shards_[parameter].role ||
       reduction_dtype(waiting_[0].parameter) != reduction_dtype(parameter) || filled_ + elements > capacity)) {
    flush();
  }
  sum_partial_gradient(engine_.lowering, engine_.parameters[parameter], gradient);
  builder.wait_stream(stream_, Stream::compute);
  const Operand& bucket = reduction_dtype(parameter) == engine_.types.reduction ? bucket_ : fp32_bucket_;
  const bool fits = bucket && elements <= capacity;
  waiting_.push_back({parameter, fits ? bucket.slice(filled_, elements) : gradient, fits});
  filled_ += elements;
  if (!fits) return;
  const auto scope = builder.on(stream_);
  builder.copy(gradient, waiting_.back().values);
  builder.release(gradient, stream_ == Stream::compute ? 0 : mask_of(stream_));
}

void ShardReducer::drain() {
  flush();
  engine_.builder.wait_stream(Stream::host, stream_);
  flushes_ = 0;
}

void ShardReducer::flush() {
  if (waiting_.empty()) return;
  ProgramBuilder& builder = engine_.builder;
  const EventId oldest = recent_flushes_[flushes_++ % recent_flushes_.size()];
  const auto host_scope = builder.on(Stream::host);
  builder.wait(oldest);
  const auto stream_scope = builder.on(stream_);

  if (waiting_[0].in_bucket && !engine_.config.reduce_scatter) {
    all_reduce_bucket();
  } else if (quantizes() && shards_[waiting_[0].parameter].role == GroupRole::data) {
    for (const Waiting& gradient : waiting_) reduce_quantized(gradient);
  } else {
    std::ranges::sort(waiting_, {}, &Waiting::parameter);
    reduce_scatter(waiting_);
  }
  receiver_(reduced_);

  for (const Waiting& gradient : waiting_) {
    if (!gradient.in_bucket) builder.release(gradient.values, stream_ == Stream::compute ? 0 : mask_of(stream_));
  }
  for (const Operand& tensor : temporaries_) builder.release(tensor);
  builder.record(oldest);
  waiting_.clear();
  reduced_.clear();
  temporaries_.clear();
  filled_ = 0;
}

Operand ShardReducer::temporary(const char* name, DType dtype, Count elements) {
  return temporaries_.emplace_back(engine_.builder.allocate(name, dtype, elements, Category::buckets));
}

Operand ShardReducer::in_type(const Operand& values, DType dtype) {
  if (values.dtype == dtype) return values;
  return temporaries_.emplace_back(engine_.cast(values, dtype, "gradients cast for reduction", Category::buckets));
}

void ShardReducer::all_reduce_bucket() {
  ProgramBuilder& builder = engine_.builder;
  const Operand filled = (waiting_[0].values.dtype == bucket_.dtype ? bucket_ : fp32_bucket_).slice(0, filled_);
  builder.copy(filled, filled, engine_.lowering.averaging());
  builder.all_reduce(engine_.lowering.group(shards_[waiting_[0].parameter].role), filled);
  // DeepSpeed undoes its predivide factor out of place, even when that is 1.
  const Operand mean = temporary("averaged bucket", engine_.types.accumulation, filled_);
  builder.copy(filled, mean);
  Count offset = 0;
  for (const Waiting& gradient : waiting_) {
    const Shard& shard = shards_[gradient.parameter];
    if (shard.real_elements > 0) {
      reduced_.push_back({gradient.parameter, mean.slice(offset + shard.index * shard.elements, shard.real_elements)});
    }
    offset += gradient.values.elements.scale;
  }
}

void ShardReducer::reduce_scatter(std::span<const Waiting> gradients) {
  ProgramBuilder& builder = engine_.builder;
  const Shard& first = shards_[gradients[0].parameter];
  engine_.host_task(HostTask::tensor_visit, first.ranks * std::ssize(gradients));
  const bool as_it_lies = gradients.size() == 1 && gradients[0].values.elements.scale == first.padded_whole();
  const Operand rows =
      as_it_lies ? in_type(gradients[0].values, reduction_dtype(gradients[0].parameter)) : pack_by_rank(gradients);
  const Count row = rows.elements.scale / first.ranks;
  const Operand own = rows.slice(first.index * row, row);
  builder.copy(rows, rows, engine_.lowering.averaging());
  builder.reduce_scatter(engine_.lowering.group(first.role), rows, own);

  const Operand result = in_type(own, engine_.types.accumulation);
  Count position = 0;
  for (const Waiting& gradient : gradients) {
    reduced_.push_back({gradient.parameter, result.slice(position, shards_[gradient.parameter].elements)});
    position += shards_[gradient.parameter].elements;
  }
}

/// Row r holds rank r's shard of every gradient.
Operand ShardReducer::pack_by_rank(std::span<const Waiting> gradients) {
  ProgramBuilder& builder = engine_.builder;
  const Count ranks = shards_[gradients[0].parameter].ranks;
  Count row = 0;
  Count unpadded_rows = ranks;
  std::vector<Operand> inputs;
  for (const Waiting& gradient : gradients) {
    row += shards_[gradient.parameter].elements;
    unpadded_rows = std::min(unpadded_rows, gradient.values.elements.scale / shards_[gradient.parameter].elements);
    inputs.push_back(in_type(gradient.values, reduction_dtype(gradient.parameter)));
  }
  const Operand rows = temporary("reduce-scatter staging", inputs.front().dtype, row * ranks);
  engine_.clear(tail(rows, unpadded_rows * row));
  Count position = 0;
  for (std::size_t index = 0; index < gradients.size(); ++index) {
    const Operand& values = inputs[index];
    const Count run = shards_[gradients[index].parameter].elements;
    const Count full_rows = values.elements.scale / run;
    const Count rest = values.elements.scale % run;
    builder.launch(kernel::StridedCopy{{full_rows, 1, 1}, {run, 0, 0}, {row, 0, 0}, run},
                   {in(values.slice(0, full_rows * run)), out(rows.slice(position, (full_rows - 1) * row + run))});
    if (rest > 0) builder.copy(tail(values, full_rows * run), rows.slice(full_rows * row + position, rest));
    position += run;
  }
  return rows;
}

bool ShardReducer::quantizes() const {
  return engine_.config.quantized_gradients && engine_.lowering.placement.size(GroupRole::rail) > 1;
}

/// qgZ: four bits an element go to the ranks of the node, which sum them and send the sums on between nodes.
void ShardReducer::reduce_quantized(const Waiting& gradient) {
  const Shard& shard = shards_[gradient.parameter];
  const LocalParameter& parameter = engine_.parameters[gradient.parameter];
  if (parameter.rows == parameter.elements || parameter.elements % (2 * shard.ranks) != 0) {
    reduce_scatter({&gradient, 1});
    return;
  }
  const Operand within_node = exchange_quantized(GroupRole::node, gradient.values, parameter.elements);
  const Count summed = parameter.elements / engine_.lowering.placement.size(GroupRole::node);
  const Operand between_nodes = exchange_quantized(GroupRole::rail, within_node, summed);
  engine_.builder.release(within_node);
  const Operand result = temporary("dequantised gradient shard", engine_.types.accumulation, shard.elements);
  engine_.torch_kernel(kernel::Opaque::Pattern::reduction, {in(between_nodes), out(result)});
  engine_.builder.release(between_nodes);
  reduced_.push_back({gradient.parameter, result});
}

Operand ShardReducer::exchange_quantized(GroupRole role, const Operand& input, Count elements) {
  ProgramBuilder& builder = engine_.builder;
  const GroupId group = engine_.lowering.group(role);
  const Operand sent = builder.allocate("quantised gradient", DType::uint8, elements / 2, Category::buckets);
  const Operand received = builder.allocate("quantised gradient", DType::uint8, elements / 2, Category::buckets);
  // The scales follow in a message of their own, too small for anything but its latency to count.
  const Count scale_count = builder.size_of_group(group);
  const Operand scales = builder.allocate("quantisation scales", DType::fp32, 2 * scale_count, Category::buckets);
  engine_.torch_kernel(kernel::Opaque::Pattern::pointwise, {in(input), out(sent), out(scales)});
  builder.all_to_all(group, sent, received);
  builder.all_to_all(group, scales.slice(0, scale_count), tail(scales, scale_count));
  builder.release(sent);
  builder.release(scales);
  return received;
}

}  // namespace rankcast::zero
