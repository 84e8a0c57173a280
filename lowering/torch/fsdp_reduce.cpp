#include "lowering/torch/fsdp_reduce.hpp"

#include <vector>

namespace rankcast {

FsdpReductions::FsdpReductions(Lowering& lowering, const WholeGradients& gradients)
    : lowering_(lowering),
      builder_(lowering.builder),
      gradients_(gradients),
      by_rows_(lowering.sharding.shards_by_rows) {}

/// FSDP1: autograd joins the gradients of the views into that of the flat parameter.
Operand FsdpReductions::concatenate(const FsdpUnit& unit) {
  const Operand flat = builder_.allocate("flat gradient", unit.dtype, unit.padded_elements(), Category::gradients);
  Count filled = 0;
  for (const FlatEntry& entry : unit.entries) {
    const Operand& gradient = gradients_.of(entry.parameter);
    builder_.copy(gradient, flat.slice(entry.offset, gradient.elements.scale));
    filled += gradient.elements.scale;
  }
  if (filled < unit.padded_elements()) builder_.fill(flat.slice(filled, unit.padded_elements() - filled));
  return flat;
}

/// FSDP2: each rank's rows of every tensor, rank after rank.
Operand FsdpReductions::interleave(const FsdpUnit& unit, DType dtype) {
  const Operand input = builder_.allocate("reduce-scatter input", dtype, unit.padded_elements(), Category::buckets);
  if (!lowering_.native()) {
    std::vector<Operand> operands{out(input)};
    for (const FlatEntry& entry : unit.entries) operands.push_back(in(gradients_.of(entry.parameter)));
    builder_.launch(kernel::Opaque{}, operands);
    return input;
  }
  builder_.fill(input);
  for (const Fragment& fragment : unit.trained.fragments) {
    const Operand& gradient = gradients_.of(fragment.parameter);
    for (Count first = 0, rank = 0; first < gradient.elements.scale; first += fragment.elements, ++rank) {
      const Count count = std::min(fragment.elements, gradient.elements.scale - first);
      builder_.copy(gradient.slice(first, count), input.slice(rank * unit.shard_elements() + fragment.offset, count));
    }
  }
  return input;
}

Operand FsdpReductions::converted(const Operand& tensor, DType dtype, StreamMask recorded_on) {
  if (tensor.dtype == dtype) return tensor;
  const Operand result = builder_.allocate("cast gradient", dtype, tensor.elements, Category::buckets);
  builder_.copy(tensor, result);
  builder_.release(tensor, recorded_on);
  return result;
}

void FsdpReductions::store(const FsdpUnit& unit, const Operand& reduced, bool first) {
  const Operand& shard = unit.trained.gradient;
  const bool on_device = builder_.tier_of(shard) == Tier::device;
  if (first && on_device) {
    builder_.rename(reduced, shard);
    return;
  }
  if (on_device) {
    builder_.add_into(shard, reduced);
  } else if (first) {
    builder_.copy(reduced, shard);
  } else {
    const Operand arrived =
        builder_.allocate("offloaded gradient", shard.dtype, shard.elements, Category::gradients, Tier::pageable);
    builder_.copy(reduced, arrived);
    builder_.wait_stream(Stream::host, Stream::reduce);
    const auto stream = builder_.on(Stream::host);
    builder_.add_into(shard, arrived);
    builder_.release(arrived);
  }
  builder_.release(reduced);
}

void FsdpReductions::release_gradients(const FsdpUnit& unit) {
  for (const FlatEntry& entry : unit.entries) builder_.release(gradients_.of(entry.parameter));
}

void FsdpReductions::hold_back(const FsdpUnit& unit, bool first) {
  if (by_rows_) return;
  const auto module = builder_.within(unit.module);
  const Operand flat = concatenate(unit);
  release_gradients(unit);
  if (first) {
    builder_.rename(flat, unit.unreduced);
    return;
  }
  builder_.add_into(unit.unreduced, flat);
  builder_.release(flat);
}

void FsdpReductions::reduce(const FsdpUnit& unit, bool first) {
  const auto experts = builder_.for_experts(lowering_.graph.parameters[unit.entries.front().parameter].expert);
  const auto module = builder_.within(unit.module);
  const DType dtype = unit.dtype == DType::fp32 ? DType::fp32 : lowering_.scenario.grad_dtype;
  for (const FlatEntry& entry : unit.entries) {
    sum_partial_gradient(lowering_, lowering_.graph.parameters[entry.parameter], gradients_.of(entry.parameter));
  }
  if (by_rows_) finish();
  Operand input = by_rows_ ? interleave(unit, dtype) : concatenate(unit);
  release_gradients(unit);
  if (unit.unreduced) {
    builder_.add_into(unit.unreduced, input);
    builder_.release(std::exchange(input, unit.unreduced));
  }

  builder_.wait_stream(Stream::reduce, Stream::compute);
  const auto stream = builder_.on(Stream::reduce);
  const StreamMask from_compute_pool = mask_of(Stream::reduce);
  const bool is_cast = input.dtype != dtype;
  input = converted(input, dtype, from_compute_pool);
  if (!by_rows_) builder_.copy(input, input, lowering_.averaging());
  const Operand output = builder_.allocate("reduced gradient", dtype, unit.shard_elements(), Category::gradients);
  builder_.reduce_scatter(unit.shard_group, input, output);
  builder_.all_reduce(unit.replica_group, output);
  if (by_rows_) {
    builder_.copy(output, output, lowering_.averaging());
    previous_input_ = input;
  }
  store(unit, converted(output, unit.shard.dtype, 0), first);
  if (!by_rows_) builder_.release(input, is_cast ? 0 : from_compute_pool);
}

void FsdpReductions::finish() {
  builder_.wait_stream(Stream::compute, Stream::reduce);
  if (previous_input_) builder_.release(std::exchange(previous_input_, {}));
}

}  // namespace rankcast
