// Reverse-mode differentiation in the order of PyTorch's engine: the newest step first, and a parameter's gradient as
// soon as its last use is done. A step saves tensors by capturing them, so they are released when it has run.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <utility>
#include <vector>

#include "lowering/graph/recorder.hpp"

namespace rankcast::graph {

/// What a backward step works on. A gradient that it gives may be wider or of another type than its input, as after
/// broadcasting and promotion.
struct Step {
  std::span<const SlotId> inputs;
  std::vector<Tensor> dy;  // by output; absent for one that nothing used
  std::vector<Tensor> dx;  // by input

  [[nodiscard]] bool wants(std::size_t input) const { return inputs[input] != kNone; }
  Tensor take() { return std::exchange(dy[0], {}); }
};

using Backward = std::function<void(Step&)>;

/// Until when the matmuls that make weight gradients wait.
enum class Deferral : std::uint8_t { none, next_exchange, weight_pass };

class Tape {
 public:
  /// Off, as under torch.no_grad(), outputs are untracked and nothing is saved.
  bool recording = true;
  /// If set, collects the parameters that steps would have used while not recording.
  std::vector<SlotId>* skipped_parameters = nullptr;
  Deferral deferral = Deferral::none;

  /// The slot of a trainable parameter is its LocalId.
  Tape(Recorder& recorder, std::span<const LocalParameter> parameters, std::size_t module_count);

  /// Returns `output`, tracked if an input is.
  Tensor record(Tensor output, std::initializer_list<SlotId> inputs, Backward backward);
  /// A step without outputs is a root: it always runs.
  void record(std::span<Tensor> outputs, std::span<const SlotId> inputs, Backward backward);
  /// The same, whether or not an input is tracked.
  void push(std::span<Tensor> outputs, std::span<const SlotId> inputs, Backward backward);
  /// Tracks a tensor that no step made, for take_gradient().
  Tensor watch(Tensor tensor);
  Tensor take_gradient(SlotId slot);
  void accumulate(SlotId slot, Tensor gradient);
  /// A step that will record others when it runs holds their parameters, so that no gradient is handed over early.
  void hold(std::span<const SlotId> parameters, std::int32_t change);

  /// Sets `step.dx[input]` to what `compute` gives. Under a deferral, a parameter's own gradient waits for
  /// run_deferred(), and what `compute` captures stays alive until then.
  template <class Compute>
  void weight_gradient(Step& step, std::size_t input, Compute compute) {
    if (deferral == Deferral::none || !is_parameter(step.inputs[input])) {
      step.dx[input] = compute();
    } else {
      defer(step.inputs[input], std::move(compute));
    }
  }
  void run_deferred();

  /// A module call. Only calls that recorded a step have hook points in the backward pass.
  void enter(ModuleId module);
  void exit(ModuleId module);
  /// Whether the pass is inside a call of `module`.
  [[nodiscard]] bool inside(ModuleId module) const { return depth_[module] > 0; }

  [[nodiscard]] std::size_t size() const { return nodes_.size(); }
  /// Copies of the steps that lead to `slot`, which keep alive what those steps have saved.
  [[nodiscard]] std::vector<Backward> steps_leading_to(SlotId slot) const;
  /// Copies of all steps, as under retain_graph.
  [[nodiscard]] std::vector<Backward> steps() const;
  /// Runs and removes the steps above `floor`.
  void unwind(std::size_t floor = 0);
  /// Gives a zero gradient to each parameter of `chunk` that the loss does not depend on.
  void finish_chunk(std::int32_t chunk);

 private:
  struct Slot {
    Shape shape;
    Tensor gradient;
    std::int32_t pending_uses = 0;  // of a parameter
    bool handed_over = false;
  };
  struct Node {
    ModuleId module = kNone;
    HookPoint::Kind point = HookPoint::Kind::enter_backward;  // of a node without `backward`
    SlotId first_output = 0, output_count = 0;
    std::vector<SlotId> inputs;
    Backward backward;
  };
  struct Deferred {
    ModuleId module = kNone;
    SlotId parameter = kNone;
    std::function<Tensor()> compute;
  };

  [[nodiscard]] bool is_parameter(SlotId slot) const {
    return slot != kNone && std::cmp_less(slot, parameters_.size());
  }
  void defer(SlotId parameter, std::function<Tensor()> compute);
  void run(Node node);
  Tensor fitted(SlotId slot, Tensor gradient);
  void finish_use(SlotId parameter);

  Recorder& recorder_;
  std::span<const LocalParameter> parameters_;
  std::vector<Slot> slots_;
  std::vector<Node> nodes_;
  std::vector<Deferred> deferred_;
  std::vector<std::int32_t> depth_;  // by module
};

}  // namespace rankcast::graph
