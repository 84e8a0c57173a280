#include "lowering/placement.hpp"
#include "support/catch.hpp"

namespace rankcast {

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
