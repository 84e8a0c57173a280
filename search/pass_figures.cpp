#include "search/pass_figures.hpp"

#include <algorithm>
#include <utility>

#include "lowering/graph/model_graph.hpp"
#include "machine/machine.hpp"
#include "simulator/timing/script.hpp"

namespace rankcast::search {
namespace {

Scenario on_one_stage(Scenario scenario) {
  scenario.gpus /= scenario.pp;
  scenario.pp = scenario.vpp = scenario.grad_accum = 1;

  return scenario;
}

class PassReader {
 public:
  explicit PassReader(const Scenario& scenario)
      : scenario_(scenario),
        layers_(scenario.model->blocks.size()),
        parts_(layers_ + 3),
        graph_([&] {
          const Scenario traced = on_one_stage(scenario);
          return trace_model(traced, Placement(traced, 0));
        }()),
        program_(graph_.tables),
        live_(program_.buffers.size()) {}

  PassFigures read() {
    Chunk& chunk = graph_.chunks.front();
    program_.blocks.push_back({Section::forward, std::move(chunk.forward.ops)});
    program_.blocks.push_back({Section::backward, std::move(chunk.backward.ops)});
    program_.calls(Phase::steady_step) = {{0}, {1}};
    assign_parts();
    add_weights();
    add_times();
    walk_memory(0, chunk.forward.hook_points);
    for (const LiveBuffer& buffer : live_) parts_[buffer.part].saved += buffer.bytes;
    walk_memory(1, chunk.backward.hook_points);

    figures_.before_layer.resize(1);
    for (std::size_t part = 0; part < parts_.size(); ++part) {
      figures_.whole.add(parts_[part]);
      if (part < layers_) figures_.before_layer.push_back(figures_.whole);
    }
    figures_.head = parts_[head()];
    figures_.embedding = parts_[embedding()];
    return std::move(figures_);
  }

 private:
  struct LiveBuffer {
    Bytes bytes = 0;
    std::size_t part = 0;
  };

  // The parts that follow the layers in `parts_`.
  [[nodiscard]] std::size_t head() const { return layers_; }
  [[nodiscard]] std::size_t embedding() const { return layers_ + 1; }
  [[nodiscard]] std::size_t rest() const { return layers_ + 2; }

  void assign_parts() {
    const std::vector<Module>& modules = *program_.modules;
    std::vector<std::size_t> of_module(modules.size(), rest());
    for (std::size_t layer = 0; layer < graph_.layers.size(); ++layer)
      of_module[graph_.layers[layer]] = layer % layers_;
    for (std::size_t module = 0; module < modules.size(); ++module) {
      const ModuleId parent = modules[module].parent;
      if (of_module[module] == rest() && parent != kNone) of_module[module] = of_module[parent];
    }
    for (std::size_t block = 0; block < part_of_op_.size(); ++block) {
      for (const Op& op : program_.blocks[block].ops) {
        part_of_op_[block].push_back(op.module == kNone ? rest() : of_module[op.module]);
      }
    }
    const auto mark_head = [&](auto first, const auto& end) {
      for (; first != end && *first == rest(); ++first) *first = head();
    };
    mark_head(part_of_op_[0].rbegin(), part_of_op_[0].rend());
    mark_head(part_of_op_[1].begin(), part_of_op_[1].end());
  }

  [[nodiscard]] std::size_t part_of(const LocalParameter& parameter) const {
    if (parameter.layer != kNone) return static_cast<std::size_t>(parameter.layer) % layers_;
    if (parameter.source == scenario_.model->tokens.weight) return embedding();
    return parameter.source == scenario_.model->head.weight ? head() : rest();
  }

  void add_weights() {
    for (const LocalParameter& parameter : graph_.parameters) {
      HeldWeights& held = parts_[part_of(parameter)].weights[parameter.expert ? 1 : 0];
      (parameter.trainable ? held.trained_bytes : held.frozen_bytes) += parameter.elements * size_of(parameter.dtype);
      if (parameter.trainable) held.trained += parameter.elements;
    }
  }

  void add_times() {
    const Machine& machine = *scenario_.machine;
    const CostModel costs(machine, scenario_.gpus, scenario_.runtime);
    const RuntimeProfile runtime =
        under_framework(runtime_profile(scenario_.runtime, machine.runtimes), scenario_.spec().host);
    const RecordedCounts no_record;
    const Script script = write_script(program_, {costs, runtime, {}}, no_record);
    for (std::size_t block = 0; block < part_of_op_.size(); ++block) {
      for (const Task& task : script.blocks[block]) {
        PartFigures& part = parts_[part_of_op_[block][task.op - program_.blocks[block].ops.data()]];
        part.host += task.host_time;
        if (task.stream == Stream::compute) (block == 0 ? part.forward : part.backward) += task.duration;
      }
    }
  }

  void walk_memory(std::size_t block, const std::vector<HookPoint>& hook_points) {
    const std::vector<Op>& ops = program_.blocks[block].ops;
    auto point = hook_points.begin();
    for (std::size_t position = 0; position < ops.size(); ++position) {
      for (; point != hook_points.end() && std::cmp_less_equal(point->position, position); ++point) {
        if (point->gradient) set_live(point->gradient.buffer, {});
      }
      const Op& op = ops[position];
      if (op.kind == OpKind::allocate && program_.buffers[op.subject].tier == Tier::device) {
        set_live(op.subject, {program_.expected(program_.buffers[op.subject].bytes), part_of_op_[block][position]});
      } else if (op.kind == OpKind::release) {
        set_live(op.subject, {});
      } else if (op.kind == OpKind::rename) {
        std::swap(live_[op.subject], live_[op.detail]);
      }
    }
  }

  void set_live(BufferId buffer, LiveBuffer now) {
    const LiveBuffer before = std::exchange(live_[buffer], now);
    live_bytes_ += now.bytes - before.bytes;
    head_bytes_ += (now.part == head() ? now.bytes : 0) - (before.part == head() ? before.bytes : 0);
    figures_.peak = std::max(figures_.peak, live_bytes_);
    figures_.head_peak = std::max(figures_.head_peak, head_bytes_);
  }

  const Scenario& scenario_;
  std::size_t layers_;
  std::vector<PartFigures> parts_;
  ModelGraph graph_;
  Program& program_;
  std::vector<LiveBuffer> live_;
  std::array<std::vector<std::size_t>, 2> part_of_op_;  // forward, backward
  Bytes live_bytes_ = 0, head_bytes_ = 0;
  PassFigures figures_;
};

}  // namespace

void PartFigures::add(const PartFigures& other, Count times) {
  forward += times * other.forward;
  backward += times * other.backward;
  host += times * other.host;
  saved += times * other.saved;
  for (std::size_t kind = 0; kind < weights.size(); ++kind) {
    weights[kind].trained += times * other.weights[kind].trained;
    weights[kind].trained_bytes += times * other.weights[kind].trained_bytes;
    weights[kind].frozen_bytes += times * other.weights[kind].frozen_bytes;
  }
}

PassFigures trace_pass_figures(const Scenario& scenario) { return PassReader(scenario).read(); }

}  // namespace rankcast::search
