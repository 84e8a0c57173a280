#include <set>
#include <string>

#include "lowering/placement.hpp"
#include "lowering/schedule.hpp"
#include "support/catch.hpp"

namespace rankcast {
namespace {

std::string spelled(const std::vector<ScheduledPass>& passes) {
  std::string text;
  for (const ScheduledPass& pass : passes) {
    text += (pass.direction == Direction::forward ? " F" : " B") + std::to_string(pass.micro_batch);
  }
  return text.substr(1);
}

std::size_t slots_used(const std::vector<ScheduledPass>& passes) {
  std::set<std::pair<int, int>> slots;
  for (const ScheduledPass& pass : passes) slots.emplace(pass.chunk, pass.slot);
  return slots.size();
}

}  // namespace

TEST_CASE("1F1B warms up by the number of later stages") {
  const Scenario scenario{.gpus = 3, .grad_accum = 4, .pp = 3};
  CHECK(spelled(schedule_step(scenario, 0)) == "F0 F1 F2 B0 F3 B1 B2 B3");
  CHECK(spelled(schedule_step(scenario, 2)) == "F0 B0 F1 B1 F2 B2 F3 B3");
  CHECK(slots_used(schedule_step(scenario, 0)) == 3);
  CHECK(slots_used(schedule_step(scenario, 2)) == 1);
}

TEST_CASE("interleaving sends rounds of pp micro-batches through each chunk") {
  const auto passes = schedule_step({.gpus = 2, .grad_accum = 4, .pp = 2, .vpp = 2}, 1);
  CHECK(spelled(passes) == "F0 F1 F0 B0 F1 B1 F2 B0 F3 B1 F2 B2 F3 B3 B2 B3");
  CHECK(passes[1].chunk == 0);
  CHECK(passes[2].chunk == 1);
  CHECK(passes[3].chunk == 1);
  CHECK(passes.back().chunk == 0);
}

TEST_CASE("ranks are numbered tensor, context, data, pipeline") {
  const Scenario scenario{.gpus = 48, .gpus_per_node = 8, .tp = 2, .pp = 3, .cp = 2, .ep = 4, .expert_tp = 2};
  const Placement place(scenario, 27);  // stage 1, data rank 5, tensor rank 1
  CHECK(place.group(GroupRole::tensor) == Group{GroupRole::tensor, 26, 1, 2});
  CHECK(place.group(GroupRole::context) == Group{GroupRole::context, 25, 2, 2});
  CHECK(place.group(GroupRole::data) == Group{GroupRole::data, 17, 2, 8});
  CHECK(place.group(GroupRole::expert) == Group{GroupRole::expert, 25, 2, 4});
  CHECK(place.group(GroupRole::expert_data) == Group{GroupRole::expert_data, 19, 8, 2});
  CHECK(place.group(GroupRole::pipeline) == Group{GroupRole::pipeline, 11, 16, 3});
  CHECK(place.batch_index() == 2);
  CHECK(place.outgoing(GroupRole::forward_link) == Placement(scenario, 43).incoming(GroupRole::forward_link));
  CHECK(Placement(scenario, 43).outgoing(GroupRole::forward_link).member(1) == 11);
}

}  // namespace rankcast
