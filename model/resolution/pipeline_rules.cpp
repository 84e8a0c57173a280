// The pipelines that cannot run.
#include <algorithm>

#include <fmt/core.h>

#include "model/pipeline_layout.hpp"
#include "model/resolution/rules.hpp"

namespace rankcast {
namespace {

class PipelineRules : Rules {
 public:
  using Rules::Rules;

  void check() const {
    forbid(job_.vpp > 1 && job_.pp == 1, "vpp", "interleaving needs a pipeline", "Set pp above 1");
    if (job_.pp > 1) {
      check_schedule();
      check_stages();
      check_micro_batches();
    }
    if (job_.a2a_overlap) check_overlap();
  }

 private:
  void check_schedule() const {
    if (schedule_.vpp > 0 && job_.vpp != schedule_.vpp) {
      refuse("vpp", fmt::format("{} needs vpp {}", schedule_.title, schedule_.vpp), "Leave it out");
    }
    forbid(schedule_.arrangement != Arrangement::looped && job_.spec().has_zero_config(), "schedule",
           "puts two virtual stages on a rank, and DeepSpeed's pipeline engine holds one",
           "Use 1f1b or zero_bubble, or framework fsdp2 or megatron");
    if (schedule_.arrangement != Arrangement::mirrored) return;
    forbid(job_.pp % 2 != 0, "pp", "DualPipe needs an even number of ranks", "Use one, or schedule dualpipev");
    forbid(job_.offload_optimizer != Offload::none, "offload_optimizer",
           "DualPipe sums the gradients of its two copies on the device", "Leave it out, or use schedule dualpipev");
  }

  void check_stages() const {
    const Count layers = std::ssize(model_.blocks);
    if (const Count most = layers + 2; !is_stated(job_.pipeline_layout) && job_.pp * job_.vpp > most) {
      refuse(job_.pp > most ? "pp" : "vpp",
             fmt::format("pp x vpp is more than the model's {} layers, its embedding and its loss", layers),
             "Lower it");
    }
    forbid(job_.mtp_layers > 0 && (model_.positions || model_.embedding_norm || model_.project_in), "mtp_layers",
           "this model's embedding is more than a table of tokens, and a copy of it on a later stage is not modelled",
           "Set pp to 1, or leave it out");
    const PipelineLayout layout(job_);
    const std::optional<Count> mtp = layout.mtp_stage();
    if (!mtp || layout.stages()[*mtp].head) return;
    // megatron/core/transformer/pipeline_parallel_layer_layout.py: validate_layer_layout.
    constexpr const char* kRemedy = "Put m in the last stage";
    const RankChunk place = layout.place_of(*mtp);
    forbid(schedule_.arrangement != Arrangement::looped, "pipeline_layout",
           "parts multi-token prediction from the loss, which needs schedule 1f1b or zero_bubble", kRemedy);
    forbid(place.chunk + 1 < layout.chunks(), "pipeline_layout",
           "multi-token prediction must be in the last chunk of its rank", kRemedy);
    forbid(model_.tied() && place.rank > 0, "pipeline_layout",
           "would put a tied embedding on three ranks, which is not modelled", kRemedy);
  }

  void check_micro_batches() const {
    const Count batches = job_.grad_accum;
    const auto require = [&](Count nearest, const std::string& rule) {
      if (nearest != batches) refuse("grad_accum", rule, fmt::format("Use {}", nearest));
    };
    switch (job_.schedule) {
      case Schedule::one_f_one_b:
        if (job_.vpp == 1) break;
        require(round_up(batches, job_.pp), fmt::format("an interleaved pipeline needs a multiple of pp {}", job_.pp));
        break;
      case Schedule::zero_bubble:  // torch/distributed/pipelining/schedules.py: ScheduleInterleavedZeroBubble
        if (const Count rounds = std::max<Count>(1, batches / job_.pp); batches % rounds != 0) {
          require(round_up(batches, job_.pp), fmt::format("zero_bubble needs a multiple of its {} rounds", rounds));
        }
        break;
      case Schedule::zbv:
        break;
      case Schedule::dualpipe:  // dualpipe/dualpipe.py: DualPipe.step
        require(std::max(round_up(batches, 2), 2 * job_.pp),
                fmt::format("DualPipe needs an even number of micro-batches, and at least twice pp {}", job_.pp));
        break;
      case Schedule::dualpipev:
        require(std::max(batches, 2 * job_.pp), fmt::format("DualPipeV needs at least twice pp {}", job_.pp));
        break;
    }
  }

  /// megatron/core/transformer/transformer_config.py: __post_init__, under overlap_moe_expert_parallel_comm.
  void check_overlap() const {
    forbid(job_.spec().runs_transformers() && !uses_torch_pipelining(job_), "a2a_overlap",
           "needs a loop that runs two micro-batches at once", "Use framework megatron, or a pipeline under fsdp2");
    forbid(!schedule_.pairs_passes, "a2a_overlap", "this schedule pairs no forward with a backward pass",
           "Use schedule 1f1b, dualpipe or dualpipev");
    forbid(job_.ep == 1, "a2a_overlap", "hides the exchange between expert-parallel ranks, and ep is 1",
           "Set ep above 1, or leave it out");
    forbid(job_.dispatcher == Dispatcher::allgather, "a2a_overlap", "the allgather dispatcher cannot overlap",
           "Use dispatcher alltoall, deepep or hybridep");
    forbid(job_.shared_expert_overlap, "a2a_overlap", "already fills the time that shared_expert_overlap would",
           "Leave out one of the two");
    forbid(job_.recompute == Recompute::full || job_.recompute == Recompute::per_op ||
               job_.recompute_modules.contains(RecomputedModule::moe),
           "a2a_overlap", "is not modelled where the backward pass repeats the exchange",
           "Recompute smaller modules, such as layernorm and moe_act in recompute_modules");
    if (job_.schedule != Schedule::one_f_one_b) return;
    forbid(job_.pp > 1 && job_.vpp == 1, "a2a_overlap", "a 1F1B pipeline must be interleaved for it",
           "Set vpp above 1");
    forbid(job_.mtp_layers > 1, "a2a_overlap", "the combined 1F1B schedule takes one depth of multi-token prediction",
           "Set mtp_layers to 0 or 1");
  }

  const ScheduleSpec& schedule_ = spec_of(job_.schedule);
};

}  // namespace

void check_pipeline(const Scenario& job) { PipelineRules(job).check(); }

}  // namespace rankcast
