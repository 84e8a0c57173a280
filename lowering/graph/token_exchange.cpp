#include "lowering/graph/token_exchange.hpp"

#include <utility>

namespace rankcast::graph {
namespace {

Collective way_back(Collective exchange) {
  std::swap(exchange.sent, exchange.received);
  exchange.leg = exchange.leg == TokenLeg::dispatch ? TokenLeg::combine : TokenLeg::dispatch;
  return exchange;
}

Tensor moved_tokens(Tracer& t, const Tensor& x, const Collective& exchange, Extent rows) {
  Tensor y = t.empty("exchanged rows", x.shape().tall(rows));
  t.builder.collective(exchange, x, y);
  return y;
}

}  // namespace

Collective even_exchange(Tracer& t, TokenLeg leg) {
  return {
      .kind = CollectiveKind::all_to_all, .group = t.layout.ep > 1 ? t.group(GroupRole::expert) : kNone, .leg = leg};
}

Collective counted_exchange(Tracer& t, TokenLeg leg, CountsId sent, CountsId received, Count width) {
  Collective exchange = even_exchange(t, leg);
  exchange.sent = sent;
  exchange.received = received;
  exchange.row_elements = width;
  return exchange;
}

Tensor exchange_tokens(Tracer& t, const Tensor& x, const Collective& there, Extent rows) {
  if (there.group == kNone) return x;
  return t.tape.record(moved_tokens(t, x, there, rows), {x.slot}, [&t, there, own = x.rows()](Step& step) {
    step.dx[0] = moved_tokens(t, step.dy[0], way_back(there), own);
  });
}

}  // namespace rankcast::graph
