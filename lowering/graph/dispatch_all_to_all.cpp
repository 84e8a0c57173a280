// megatron/core/transformer/moe/token_dispatcher.py, MoEAlltoAllTokenDispatcher. torchtitan's AllToAllTokenDispatcher
// and DeepSpeed's AutoEP take the same steps.
#include <memory>
#include <utility>

#include "lowering/graph/exchange.hpp"
#include "lowering/graph/token_dispatcher.hpp"
#include "lowering/graph/token_exchange.hpp"
#include "lowering/graph/views.hpp"

namespace rankcast::graph {
namespace {

/// Every expert is padded to capacity, so all sizes are constant.
class PaddedAllToAll final : public TokenDispatcher {
 public:
  PaddedAllToAll(Tracer& t, const Moe& moe) : t_(t), moe_(moe) {}

  ExpertRows dispatch(const Tensor& x, const Routing& routing) override {
    const Count capacity = capacity_of(moe_, x.rows().scale, *t_.scenario.moe.capacity_factor);
    slots_ = assign_slots(t_, routing.chosen, moe_.experts, capacity).slots;
    Tensor rows = permute_tokens(t_, x, slots_, moe_.experts * capacity);
    rows = exchange_tokens(t_, rows, even_exchange(t_, TokenLeg::dispatch), rows.rows());
    return {swap_axes(t_, rows, t_.layout.ep, moe_.experts / t_.layout.ep)};
  }

  Tensor combine(Tensor rows, const Routing& routing) override {
    rows = swap_axes(t_, rows, moe_.experts / t_.layout.ep, t_.layout.ep);
    rows = exchange_tokens(t_, rows, even_exchange(t_, TokenLeg::combine), rows.rows());
    return unpermute_tokens(t_, rows, slots_, routing.weights);
  }

 private:
  Tracer& t_;
  const Moe& moe_;
  Tensor slots_;
};

Tensor regrouped(Tracer& t, const Tensor& rows, const Tensor& counts, Direction direction) {
  const kernel::Regroup kernel{direction, rows.width, t.layout.ep, counts.elements.scale / t.layout.ep};
  return t.compute(kernel, "regrouped tokens", rows.shape(), {rows, counts});
}

Tensor regroup(Tracer& t, const Tensor& rows, const Tensor& counts, Direction direction) {
  if (counts.elements.scale == t.layout.ep) return rows;
  const Direction back = direction == Direction::forward ? Direction::backward : Direction::forward;
  return t.tape.record(regrouped(t, rows, counts, direction), {rows.slot},
                       [&t, counts, back](Step& step) { step.dx[0] = regrouped(t, step.dy[0], counts, back); });
}

/// The first rank of the expert group has the busiest expert, and the others share what is left.
Counts expected_arrivals(const Tracer& t, const Moe& moe, Count tokens) {
  const Count ep = t.layout.ep;
  const ExpertLoad load(t.scenario, moe, tokens * ep);
  const Count left = tokens * ep * moe.top_k - load.busiest;
  const Count usual_rank = left * (moe.experts / ep) / (moe.experts - 1);
  if (t.layout.ep_index > 0) return {usual_rank, load.usual};
  return {load.busiest + left - usual_rank * (ep - 1), load.busiest};
}

/// The ranks first tell each other how many rows will come, which the host must read.
class CountedAllToAll final : public TokenDispatcher {
 public:
  CountedAllToAll(Tracer& t, const Moe& moe) : t_(t), moe_(moe) {}

  ExpertRows dispatch(const Tensor& x, const Routing& routing) override {
    const Count tokens = x.rows().scale;
    const Counts own{tokens * moe_.top_k, ExpertLoad(t_.scenario, moe_, tokens).busiest};
    assignment_ = assign_slots(t_, routing.chosen, moe_.experts);
    Tensor rows = permute_tokens(t_, x, assignment_.slots, own.expected_sum);
    if (t_.layout.ep == 1) {
      // PyTorch's grouped matmul reads the counts on the device.
      const bool host_reads = t_.code.native || t_.code.own_dispatcher;
      return {rows, host_reads ? t_.builder.read_counts(assignment_.counts, own) : kNone};
    }
    arriving_ = all_to_all(t_, assignment_.counts, GroupRole::expert);
    sent_ = t_.builder.read_counts(assignment_.counts, own);
    received_ = t_.builder.read_counts(arriving_, expected_arrivals(t_, moe_, tokens));
    rows =
        exchange_tokens(t_, rows, counted_exchange(t_, TokenLeg::dispatch, sent_, received_, x.width), {1, received_});
    return {regroup(t_, rows, arriving_, Direction::forward)};
  }

  Tensor combine(Tensor rows, const Routing& routing) override {
    if (t_.layout.ep > 1) {
      rows = regroup(t_, rows, arriving_, Direction::backward);
      Tensor returned = exchange_tokens(t_, rows, counted_exchange(t_, TokenLeg::combine, received_, sent_, rows.width),
                                        routing.chosen.elements);
      arriving_ = {};
      rows = std::move(returned);
    }
    return unpermute_tokens(t_, rows, assignment_.slots, routing.weights);
  }

 private:
  Tracer& t_;
  const Moe& moe_;
  Assignment assignment_;
  Tensor arriving_;
  CountsId sent_ = kNone, received_ = kNone;
};

}  // namespace

std::unique_ptr<TokenDispatcher> all_to_all_dispatcher(Tracer& t, const Moe& moe) {
  if (t.scenario.moe.capacity_factor) return std::make_unique<PaddedAllToAll>(t, moe);
  return std::make_unique<CountedAllToAll>(t, moe);
}

}  // namespace rankcast::graph
