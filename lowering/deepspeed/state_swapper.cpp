// After deepspeed/runtime/swap_tensor/partitioned_optimizer_swapper.py: swap_in_optimizer_state, swap_out_gradients;
// deepspeed/runtime/swap_tensor/pipelined_optimizer_swapper.py: swap_out_optimizer_state.
#include "lowering/deepspeed/state_swapper.hpp"

#include <fmt/core.h>

#include "base/error.hpp"

namespace rankcast::zero {
namespace {

/// The master weights, their gradient and the moments.
Count buffers_per_sub_group(OptimizerKind kind) { return 2 + spec_of(kind).moments; }

}  // namespace

StateSwapper::StateSwapper(Engine& engine, Count largest_sub_group)
    : engine_(engine), buffer_elements_(largest_sub_group) {
  const OptimizerOffloadConfig& config = engine.config.offload_optimizer;
  sets_ = 1 + (config.pipeline_read ? 1 : 0) + (config.pipeline_write ? 1 : 0);
  const Count needed = sets_ * buffers_per_sub_group(engine.scenario.optimizer);
  if (config.buffer_count < needed) {
    throw InputError(
        {.key = "zero_optimization.offload_optimizer.buffer_count",
         .value = fmt::format("{}", config.buffer_count),
         .problem = fmt::format("the step holds {} swap buffers at once, {} for each sub-group in the pipeline", needed,
                                needed / sets_),
         .remedy = fmt::format("Raise it to {}, or turn off pipeline_read and pipeline_write", needed)});
  }
  pool_ = engine.builder.allocate("optimizer swap buffers", engine.types.master, config.buffer_count * buffer_elements_,
                                  Category::buckets, Tier::locked);
  for (Count set = 0; set < sets_; ++set) {
    read_.push_back(engine.builder.declare_event());
    written_.push_back(engine.builder.declare_event());
  }
}

Operand StateSwapper::buffer(Count index, const Operand& file) const {
  if (!file) return {};
  Operand place = pool_.slice(index * buffer_elements_, file.elements.scale);
  place.dtype = file.dtype;
  return place;
}

SubGroupState StateSwapper::in_buffers(const SubGroupState& files, Count set) const {
  const Count first = set * buffers_per_sub_group(engine_.scenario.optimizer);
  const OptimizedTensor& tensor = files.tensor;
  return {{buffer(first, tensor.weights), buffer(first + 2, tensor.first_moment),
           buffer(first + 3, tensor.second_moment), tensor.decayed},
          buffer(first + 1, files.gradient)};
}

void StateSwapper::host_waits(EventId event) {
  const auto scope = engine_.builder.on(Stream::host);
  engine_.builder.wait(event);
}

void StateSwapper::transfer(Stream stream, const OptimizedTensor& from, const OptimizedTensor& to) {
  const auto scope = engine_.builder.on(stream);
  engine_.builder.copy(from.weights, to.weights);
  if (from.first_moment) engine_.builder.copy(from.first_moment, to.first_moment);
  if (from.second_moment) engine_.builder.copy(from.second_moment, to.second_moment);
}

void StateSwapper::create(const SubGroupState& files, const Operand& weights) {
  ProgramBuilder& builder = engine_.builder;
  const SubGroupState state = in_buffers(files, 0);
  for (const Operand& file :
       {files.tensor.weights, files.tensor.first_moment, files.tensor.second_moment, files.gradient}) {
    if (file) builder.allocate(file);
  }
  engine_.copy_and_wait(weights, state.tensor.weights);
  for (const Operand& zeros : {state.tensor.first_moment, state.tensor.second_moment, state.gradient})
    engine_.clear(zeros);
  transfer(Stream::disk_write, {state.gradient}, {files.gradient});
  transfer(Stream::disk_write, state.tensor, files.tensor);
  builder.wait_stream(Stream::host, Stream::disk_write);
}

void StateSwapper::write_gradient(const Operand& values, const Operand& file_part) {
  const Count elements = values.elements.scale;
  if (staged_ + elements > pool_.elements.scale) finish_writes();
  const Operand staging = pool_.slice(staged_, elements);
  staged_ += elements;
  engine_.copy_and_wait(values, staging);
  transfer(Stream::disk_write, {staging}, {file_part});
}

void StateSwapper::finish_writes() {
  if (std::exchange(staged_, 0) > 0) engine_.builder.wait_stream(Stream::host, Stream::disk_write);
}

void StateSwapper::update_each(std::span<const SubGroupState> files,
                               const std::function<void(std::size_t, const SubGroupState&)>& update) {
  ProgramBuilder& builder = engine_.builder;
  const OptimizerOffloadConfig& config = engine_.config.offload_optimizer;
  const auto set_of = [&](std::size_t index) { return static_cast<Count>(index) % sets_; };
  std::size_t unread = 0;
  for (std::size_t index = 0; index < files.size(); ++index) {
    for (; unread < files.size() && unread <= index + (config.pipeline_read ? 1 : 0); ++unread) {
      const SubGroupState next = in_buffers(files[unread], set_of(unread));
      host_waits(written_[set_of(unread)]);
      const auto scope = builder.on(Stream::disk_read);
      transfer(Stream::disk_read, files[unread].tensor, next.tensor);
      builder.copy(files[unread].gradient, next.gradient);
      builder.record(read_[set_of(unread)]);
    }
    const SubGroupState state = in_buffers(files[index], set_of(index));
    host_waits(read_[set_of(index)]);
    update(index, state);
    const auto scope = builder.on(Stream::disk_write);
    transfer(Stream::disk_write, state.tensor, files[index].tensor);
    builder.record(written_[set_of(index)]);
    if (!config.pipeline_write) host_waits(written_[set_of(index)]);
  }
  builder.wait_stream(Stream::host, Stream::disk_write);
}

}  // namespace rankcast::zero
