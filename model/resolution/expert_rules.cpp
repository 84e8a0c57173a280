// The ways of spreading experts that cannot work.
#include <string>

#include <fmt/core.h>

#include "model/dispatchers.hpp"
#include "model/resolution/rules.hpp"

namespace rankcast {
namespace {

class ExpertRules : Rules {
 public:
  using Rules::Rules;

  void check() const {
    const Moe* moe = first_experts(model_);
    if (moe == nullptr) {
      forbid(job_.ep > 1, "ep", "the model has no experts", "Leave it out, or add experts with moe.num_experts");
      return;
    }
    require_divisor("ep", job_.ep, moe->experts, "experts");
    check_folding(*moe);
    if (const std::string rule = why_not_usable(job_, job_.dispatcher); !rule.empty())
      refuse("dispatcher", rule, "Use alltoall, or change ep or expert_tp");
    check_shared_overlap(*moe);
    if (const double most = static_cast<double>(moe->experts) / static_cast<double>(moe->top_k);
        job_.routing_skew > most) {
      refuse("routing_skew", "would give an expert more than all tokens",
             fmt::format("Use at most {:.4g}, the experts over top_k", most));
    }
  }

 private:
  /// megatron/core/parallel_state.py, initialize_model_parallel.
  void check_folding(const Moe& moe) const {
    const Count stage = job_.gpus / job_.pp;
    if (job_.expert_tp == job_.tp) {
      const Count ranks = stage / job_.tp;
      if (ranks % job_.ep == 0) return;
      const bool folds = stage % job_.ep == 0 && moe.stacked;
      refuse("ep", fmt::format("does not divide the {} data-parallel ranks", ranks),
             fmt::format("Use a divisor of {}{}", ranks,
                         folds ? ", or set expert_tp to 1 to spread experts over tp too" : ""));
    }
    forbid(!moe.stacked, "expert_tp", "DeepSpeed's MoE layer has no tensor parallelism of its own", "Leave it out");
    require_divisor("expert_tp", job_.expert_tp, stage, "ranks of a pipeline stage");
    require_divisor("expert_tp", job_.expert_tp, moe.width, "columns of an expert");
    if (stage % (job_.ep * job_.expert_tp) != 0) {
      refuse("ep",
             fmt::format("times expert_tp {} does not divide the {} ranks of a pipeline stage", job_.expert_tp, stage),
             fmt::format("Use a divisor of {}", stage / job_.expert_tp));
    }
    forbid(job_.micro_batch * ceil_div(job_.seq_len, job_.cp) % job_.tp != 0, "expert_tp",
           "has each tensor-parallel rank route an equal part of the tokens, and tp does not divide them",
           "Use a seq_len that tp divides, or leave it out");
  }

  /// megatron/core/transformer/transformer_config.py, __post_init__.
  void check_shared_overlap(const Moe& moe) const {
    if (!job_.shared_expert_overlap || !moe.shared || !moe.stacked) return;
    const char* key = "shared_expert_overlap";
    forbid(job_.dispatcher == Dispatcher::allgather, key, "does not work with the all-gather dispatcher",
           "Use another dispatcher");
    forbid(job_.recompute_modules.contains(RecomputedModule::shared_experts), key,
           "overlapped shared experts cannot be recomputed",
           "Leave it out, or take shared_experts out of recompute_modules");
    forbid(static_cast<bool>(moe.latent_down), key, "does not work with latent experts", "Leave it out");
    forbid(job_.tiled_mlp, key, "overlapped shared experts cannot be tiled", "Leave it out, or leave out tiled_mlp");
  }
};

}  // namespace

void check_experts(const Scenario& job) { ExpertRules(job).check(); }

}  // namespace rankcast
