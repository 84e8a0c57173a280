// The ways of spreading experts that cannot work.
#include <algorithm>

#include <fmt/core.h>

#include "model/resolution/rules.hpp"

namespace rankcast {
namespace {

class ExpertRules : Rules {
 public:
  using Rules::Rules;

  void check() const {
    if (!has_experts(model_)) {
      forbid(job_.ep > 1, "ep", "the model has no experts", "Leave it out, or add experts with moe.num_experts");
      return;
    }
    const Moe& moe = *first_experts(model_);
    require_divisor("ep", job_.ep, moe.experts, "experts");
    require_divisor("ep", job_.ep, job_.dp() * job_.cp, "data-parallel ranks");
    if (const double most = static_cast<double>(moe.experts) / static_cast<double>(moe.top_k);
        job_.routing_skew > most) {
      refuse("routing_skew", "would give an expert more than all tokens",
             fmt::format("Use at most {:.4g}, the experts over top_k", most));
    }
  }
};

}  // namespace

void check_experts(const Scenario& job) { ExpertRules(job).check(); }

}  // namespace rankcast
