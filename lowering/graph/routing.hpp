// Which experts each token goes to, and moving its row there and back within a rank.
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

/// `how.top_k` is taken from `chosen`.
Assignment assign_slots(Tracer& t, const Tensor& chosen, kernel::AssignSlots how);
/// A row for each slot.
Tensor permute_tokens(Tracer& t, const Tensor& x, const Tensor& slots, Extent rows);
/// Each token's sum of its rows. `weights` is absent where the experts have applied them.
Tensor unpermute_tokens(Tracer& t, const Tensor& rows, const Tensor& slots, const Tensor& weights);
/// The routing weights in another order, which a permutation of the rows makes along the way.
Tensor reorder_weights(Tracer& t, const Tensor& weights, const Shape& shape);

/// The rows that `tokens` tokens are expected to send, less those that are dropped.
Counts expected_departures(const Tracer& t, const Moe& moe, Count tokens);
/// The rows that this rank's experts expect when each rank of the expert group routes `tokens` tokens.
Counts expected_arrivals(const Tracer& t, const Moe& moe, Count tokens);

}  // namespace rankcast::graph
