// Which experts each token goes to, and moving its row there and back.
#pragma once

#include "lowering/graph/tracer.hpp"

namespace rankcast::graph {

/// Both are [tokens, top_k].
struct Routing {
  Tensor chosen, weights;
};

Routing route(Tracer& t, const Tensor& x, const Moe& moe);
/// Softmax, top-k and normalisation in the executor's one kernel.
Routing route_logits(Tracer& t, const Tensor& logits, Count top_k, bool normalize);

/// As kernel::AssignSlots makes them.
struct Assignment {
  Tensor slots, counts;
};

Assignment assign_slots(Tracer& t, const Tensor& chosen, Count experts, Extent capacity = 0);
Tensor permute_tokens(Tracer& t, const Tensor& x, const Tensor& slots, Extent rows);
Tensor unpermute_tokens(Tracer& t, const Tensor& rows, const Tensor& slots, const Tensor& weights);

/// The rows that `tokens` tokens are expected to send to each expert. Expert 0 is the busiest, by `routing_skew`, and
/// the others share the rest.
struct ExpertLoad {
  ExpertLoad(const Scenario& scenario, const Moe& moe, Count tokens);

  Count busiest = 0;
  Count usual = 0;
};

/// The rows that an expert takes from one rank at most.
Count capacity_of(const Moe& moe, Count tokens, double factor);

}  // namespace rankcast::graph
