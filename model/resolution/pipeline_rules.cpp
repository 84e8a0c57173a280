// The pipelines that cannot run.
#include <algorithm>

#include <fmt/core.h>

#include "model/resolution/rules.hpp"

namespace rankcast {
namespace {

class PipelineRules : Rules {
 public:
  using Rules::Rules;

  void check() const {
    if (const Count layers = std::ssize(model_.blocks); job_.pp * job_.vpp > layers) {
      refuse(job_.pp > layers ? "pp" : "vpp", fmt::format("pp x vpp is more than the model's {} layers", layers),
             "Lower it");
    }
    forbid(job_.vpp > 1 && job_.pp == 1, "vpp", "interleaving needs a pipeline", "Set pp above 1");
    if (job_.vpp > 1 && job_.grad_accum % job_.pp != 0) {
      refuse("grad_accum", fmt::format("an interleaved pipeline needs a multiple of pp {}", job_.pp),
             fmt::format("Use {}", round_up(job_.grad_accum, job_.pp)));
    }
  }
};

}  // namespace

void check_pipeline(const Scenario& job) { PipelineRules(job).check(); }

}  // namespace rankcast
