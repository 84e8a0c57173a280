// A plan in a few words.
#include <algorithm>
#include <array>
#include <utility>

#include <fmt/core.h>

#include "api/planning/plan.hpp"
#include "model/scenario_names.hpp"
#include "model/specs/sharding.hpp"

namespace rankcast {

std::string summary_of(const Scenario& scenario) {
  std::string text = short_sharding_name(scenario);
  const Count hpz = scenario.zero_stage == 3 ? scenario.deepspeed.hpz_partition_size : 1;
  for (const auto& [name, size] : {std::pair{"tp", scenario.tp},
                                   {"pp", scenario.pp},
                                   {"vpp", scenario.vpp},
                                   {"cp", scenario.cp},
                                   {"ep", scenario.ep},
                                   {"hpZ", hpz},
                                   {"shard group", scenario.shard_group}}) {
    if (size > 1) text += fmt::format(", {} {}", name, size);
  }
  if (has_experts(*scenario.model) && scenario.expert_tp != scenario.tp)
    text += fmt::format(", etp {}", scenario.expert_tp);
  if (scenario.schedule != Schedule::one_f_one_b) text += fmt::format(", {}", name_of(scenario.schedule));
  if (scenario.a2a_overlap) text += ", a2a overlap";
  const std::string_view optimizer = name_of(scenario.offload_optimizer);
  if (scenario.offload_param != Offload::none) {
    text += fmt::format(", offload {}+{}", optimizer, name_of(scenario.offload_param));
  } else if (scenario.offload_optimizer != Offload::none) {
    text += fmt::format(", offload {}", optimizer);
  }
  if (scenario.no_sync && scenario.grad_accum > 1) text += ", no_sync";
  if (scenario.recompute == Recompute::full) {
    text += scenario.recompute_layers > 0 ? fmt::format(", recompute {}", scenario.recompute_layers) : ", recompute";
  } else if (scenario.recompute != Recompute::none || !scenario.recompute_modules.empty()) {
    text += scenario.recompute == Recompute::per_op ? ", per_op" : ", selective";
  }
  return text;
}

std::string limit_of(const Simulation& simulation) {
  constexpr Nanoseconds kNoticedFrom = 10;  // a loss of one part in so many
  const Scenario& scenario = simulation.scenario();
  const TimeSplit& time = simulation.worst_rank().time;
  // A repeated forward pass is about a quarter of the compute.
  const std::array losses{
      std::pair{time.exposed_communication, "traffic"}, std::pair{time.exposed_offload, "offload"},
      std::pair{time.idle, scenario.pp > 1 ? "bubble" : "host"},
      std::pair{scenario.recompute == Recompute::full && scenario.recompute_layers == 0 ? time.compute / 4 : 0,
                "recompute"}};
  const auto [lost, name] = std::ranges::max(losses, {}, [](const auto& loss) { return loss.first; });
  return lost * kNoticedFrom > simulation.prediction.step_time ? name : "compute";
}

}  // namespace rankcast
