// How tokens reach their experts, and how the results return. To add a dispatcher, see docs/experts.md.
#pragma once

#include <memory>

#include "lowering/graph/routing.hpp"

namespace rankcast::graph {

/// What this rank's experts work on, sorted by expert.
struct ExpertRows {
  Tensor rows;
  CountsId split = kNone;  // as in kernel::GroupedMatmul
};

/// Serves one call of one layer: dispatch, then combine. It traces its own copies, traffic and host waits, and holds
/// the tensors that the real code keeps between the two.
class TokenDispatcher {
 public:
  TokenDispatcher() = default;
  TokenDispatcher(const TokenDispatcher&) = delete;
  TokenDispatcher& operator=(const TokenDispatcher&) = delete;
  virtual ~TokenDispatcher() = default;

  virtual ExpertRows dispatch(const Tensor& x, const Routing& routing) = 0;
  /// From the experts' output, row for row, to each token's weighted sum.
  virtual Tensor combine(Tensor rows, const Routing& routing) = 0;
};

std::unique_ptr<TokenDispatcher> all_to_all_dispatcher(Tracer& t, const Moe& moe);

}  // namespace rankcast::graph
