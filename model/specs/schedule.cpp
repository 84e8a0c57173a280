#include "model/specs/schedule.hpp"

#include <map>

namespace rankcast {

const ScheduleSpec& spec_of(Schedule schedule) {
  static const std::map<Schedule, ScheduleSpec> kSpecs{
      {Schedule::one_f_one_b, {.title = "1F1B", .pairs_passes = true, .in_pytorch = true}},
      {Schedule::zero_bubble, {.title = "zero-bubble", .splits_backward = true, .in_pytorch = true}},
      {Schedule::zbv,
       {.title = "ZBV", .arrangement = Arrangement::v, .vpp = 2, .splits_backward = true, .in_pytorch = true}},
      {Schedule::dualpipe,
       {.title = "DualPipe",
        .arrangement = Arrangement::mirrored,
        .vpp = 1,
        .splits_backward = true,
        .pairs_passes = true}},
      {Schedule::dualpipev,
       {.title = "DualPipeV",
        .arrangement = Arrangement::v,
        .vpp = 2,
        .splits_backward = true,
        .pairs_passes = true,
        .in_pytorch = true}},
  };
  return kSpecs.at(schedule);
}

bool uses_torch_pipelining(const Scenario& job) { return job.pp > 1 && job.spec().wraps_modules(); }

bool receives_ahead(const Scenario& job) {
  // DeepSpeed's runtime/pipe/p2p.py has blocking calls only.
  if (job.pp == 1 || job.spec().has_zero_config()) return false;
  if (job.schedule != Schedule::one_f_one_b || job.a2a_overlap) return true;
  // Plain 1F1B has nothing to do while it waits. Interleaved, PyTorch posts its RECV actions early, and so does
  // Megatron (overlap_p2p_comm in pipeline_parallel/schedules.py), though not in the releases from before Transformer
  // Engine.
  return job.vpp > 1 && (uses_torch_pipelining(job) || job.transformer_engine);
}

}  // namespace rankcast
