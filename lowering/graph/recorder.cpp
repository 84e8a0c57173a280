#include "lowering/graph/recorder.hpp"

#include <algorithm>
#include <functional>
#include <utility>

#include "base/error.hpp"

namespace rankcast::graph {

namespace {

[[noreturn]] void refuse_size() {
  throw InputError(
      {.key = "model",
       .problem = "one micro-batch makes more than 1.5 million tensors on a rank",
       .remedy =
           "Use fewer layers or shorter sequences, or leave out experts: loop, tiled_mlp or loss: fused_linear_ce"});
}

}  // namespace

class Storage {
 public:
  Storage(Recorder& recorder, const Operand& whole) : recorder_(&recorder), whole_(whole) {}
  Storage(const Storage&) = delete;
  Storage& operator=(const Storage&) = delete;
  ~Storage() {
    if (recorder_ != nullptr) recorder_->release(whole_, recorded_on_);
  }

  [[nodiscard]] const Operand& whole() const { return whole_; }
  void record_stream(Stream stream) { recorded_on_ |= mask_of(stream); }
  void disown() { recorder_ = nullptr; }

 private:
  Recorder* recorder_;
  Operand whole_;
  StreamMask recorded_on_ = 0;
};

Tensor Recorder::declare(const char* name, const Shape& shape, Tier tier) {
  if (std::ssize(alive_) >= std::min(most_tensors, kMostTensors)) refuse_size();
  const Operand whole = builder.declare(name, shape.dtype, shape.rows * shape.width, category, tier);
  builder.program().buffers[whole.buffer].per_micro_batch = true;
  alive_.resize(whole.buffer + 1);
  alive_[whole.buffer] = true;
  return {whole, std::make_shared<Storage>(*this, whole), shape.width};
}

Tensor Recorder::empty(const char* name, const Shape& shape, Tier tier) {
  Tensor tensor = declare(name, shape, tier);
  builder.allocate(tensor);
  return tensor;
}

void Recorder::release(const Operand& tensor, StreamMask recorded_on) {
  Category& kind = builder.program().buffers[tensor.buffer].category;
  if (kind == Category::activations && category != Category::temporaries) kind = Category::temporaries;
  alive_[tensor.buffer] = false;
  builder.release(tensor, recorded_on);
}

Tensor Recorder::zeros(const char* name, const Shape& shape) { return compute(kernel::Fill{}, name, shape, {}); }

Tensor Recorder::compute(const Kernel& kernel, const char* name, const Shape& shape, Operands inputs) {
  Tensor result = empty(name, shape);
  operands_.assign(inputs);
  if (std::holds_alternative<kernel::Opaque>(kernel)) std::erase_if(operands_, std::logical_not());
  operands_.push_back(out(result));
  builder.launch(kernel, operands_);
  return result;
}

Tensor Recorder::opaque(Pattern pattern, const char* name, const Shape& shape, Operands inputs) {
  return compute(kernel::Opaque{pattern}, name, shape, inputs);
}

Tensor Recorder::pointwise(const char* name, const Shape& shape, Operands inputs) {
  return opaque(Pattern::pointwise, name, shape, inputs);
}

void Recorder::update(const Tensor& tensor, Operands inputs, Pattern pattern) {
  operands_.assign(inputs);
  operands_.push_back(inout(tensor));
  builder.launch(kernel::Opaque{pattern}, operands_);
}

Tensor Recorder::copy(const char* name, const Tensor& source, DType dtype) {
  return compute(kernel::Copy{}, name, source.shape().as(dtype), {source});
}

/// aten/src/ATen/native/cuda/Reduce.cuh, setReduceConfig and global_memory_size, with an H100's number of blocks.
Tensor Recorder::row_sum_scratch(const Shape& matrix) {
  constexpr Count kColumnsInBlock = 128, kRowsInBlock = 4, kBlocksAtOnce = 132 * Count{16}, kLeastValues = 16,
                  kMostValues = 256;
  const Count values = ceil_div(matrix.rows.scale, kRowsInBlock), blocks = ceil_div(matrix.width, kColumnsInBlock);
  if (values < kMostValues || blocks > kBlocksAtOnce || matrix.width < kColumnsInBlock) return {};
  const Count parts = std::max(std::min(ceil_div(kBlocksAtOnce, blocks), ceil_div(values, kLeastValues)),
                               ceil_div(values, kMostValues));
  return empty("reduction scratch", {DType::fp32, parts * kColumnsInBlock, matrix.width});
}

Tensor Recorder::writable(Tensor tensor) {
  if (tensor.exclusive() && tensor.elements == tensor.storage->whole().elements) return tensor;
  return copy("copy", tensor, tensor.dtype);
}

void Recorder::record_stream(const Tensor& tensor, Stream stream) { tensor.storage->record_stream(stream); }

void Recorder::hook_point(HookPoint::Kind kind, ModuleId module) {
  pass_.hook_points.push_back({kind, static_cast<std::int32_t>(position()), module});
}

void Recorder::cut(Cut::Kind kind, std::vector<Operand> tensors) {
  pass_.cuts.push_back({kind, static_cast<std::int32_t>(position()),
                        static_cast<std::int32_t>(pass_.hook_points.size()), builder.module(), std::move(tensors)});
}

std::vector<Tensor> Recorder::stage_input(const char* name, std::span<const Shape> shapes) {
  std::vector<Tensor> tensors;
  for (const Shape& shape : shapes) tensors.push_back(declare(name, shape, Tier::device));
  cut(Cut::Kind::input, {tensors.begin(), tensors.end()});
  return tensors;
}

void Recorder::hand_over(LocalId parameter, ModuleId module, Tensor gradient) {
  if (gradient) {
    gradient = writable(std::move(gradient));
    gradient.storage->disown();
    Buffer& buffer = builder.program().buffers[gradient.buffer];
    buffer.name = "gradient";
    buffer.category = Category::gradients;
    buffer.module = module;
  }
  pass_.hook_points.push_back(
      {HookPoint::Kind::gradient_ready, static_cast<std::int32_t>(position()), module, parameter, in(gradient)});
}

void Recorder::flush() {
  std::vector<Op> ops = builder.take_ops();
  if (pass_.ops.empty()) {
    pass_.ops = std::move(ops);
  } else {
    pass_.ops.insert(pass_.ops.end(), ops.begin(), ops.end());
  }
}

std::span<Op> Recorder::ops_since(std::size_t begin) {
  flush();
  return std::span(pass_.ops).subspan(begin);
}

Pass Recorder::take_pass() {
  flush();
  saved_until_ = 0;
  return std::exchange(pass_, {});
}

bool Recorder::has_lasting_effect(const Op& op) const {
  return op.kind == OpKind::read_back ||
         std::ranges::any_of(builder.program().operands_of(op), [this](const Operand& operand) {
           return operand.access != Access::read && alive_[operand.buffer];
         });
}

void Recorder::drop_unneeded_tail(std::size_t begin) {
  flush();
  std::vector<Op>& ops = pass_.ops;
  std::size_t tail = ops.size();
  while (tail > std::max(begin, saved_until_) && !has_lasting_effect(ops[tail - 1])) --tail;

  auto first_unmade = static_cast<BufferId>(alive_.size());
  std::vector<std::int32_t> moved_to;
  std::size_t kept = tail;
  for (std::size_t index = tail; index < ops.size(); ++index) {
    const Op& op = ops[index];
    moved_to.push_back(static_cast<std::int32_t>(kept));
    if (op.kind == OpKind::allocate) first_unmade = std::min(first_unmade, op.subject);
    const bool of_unmade = (op.kind == OpKind::allocate || op.kind == OpKind::release) && op.subject >= first_unmade;
    if (!of_unmade && op.operand_count == 0) ops[kept++] = op;
  }
  moved_to.push_back(static_cast<std::int32_t>(kept));
  ops.resize(kept);
  const auto move_points = [&](auto& points) {
    for (auto at = points.rbegin(); at != points.rend() && std::cmp_greater(at->position, tail); ++at) {
      at->position = moved_to[at->position - tail];
    }
  };
  move_points(pass_.hook_points);
  move_points(pass_.cuts);
}

}  // namespace rankcast::graph
