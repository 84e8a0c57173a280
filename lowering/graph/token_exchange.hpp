// The differentiable collectives that carry tokens to their experts and back.
#pragma once

#include "lowering/graph/tracer.hpp"

namespace rankcast::graph {

/// An all-to-all of equal parts over the expert group.
Collective even_exchange(Tracer& t, TokenLeg leg);
/// The same in rows of `width`, by counts.
Collective counted_exchange(Tracer& t, TokenLeg leg, CountsId sent, CountsId received, Count width);

/// The result has `rows`. In a group of one rank it is `x` itself.
Tensor exchange_tokens(Tracer& t, const Tensor& x, const Collective& there, Extent rows);

}  // namespace rankcast::graph
