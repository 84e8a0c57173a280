#include <algorithm>
#include <fstream>
#include <map>
#include <string>
#include <tuple>

#include <fmt/core.h>

#include "lowering/schedule.hpp"
#include "model/helpers.hpp"

namespace rankcast {
namespace {

using Kind = PipelineAction::Kind;

Scenario pipeline_of(const std::string& keys) {
  return scenario_of(fmt::format("framework: megatron, gpus: {}, {}", keys_of(keys).at("pp").as_integer(), keys));
}

/// In PyTorch's notation: stage, kind, micro-batch.
std::string spelled(const PipelineLayout& layout, Count rank, const std::vector<PipelineAction>& actions) {
  const std::map<Kind, std::string> letters{{Kind::forward, "F"},
                                            {Kind::backward, "B"},
                                            {Kind::backward_input, "I"},
                                            {Kind::backward_weight, "W"},
                                            {Kind::receive_forward, "RECV_F"},
                                            {Kind::send_forward, "SEND_F"},
                                            {Kind::receive_backward, "RECV_B"},
                                            {Kind::send_backward, "SEND_B"}};
  std::string text;
  for (const PipelineAction& action : actions) {
    text += fmt::format("{}{}{}{}", layout.stage_index({rank, action.chunk}), letters.at(action.kind),
                        action.micro_batch, action.paired ? '&' : ' ');
  }
  text.pop_back();
  return text;
}

std::string order_of(const Scenario& job, Count rank) {
  const PipelineLayout layout(job);
  return spelled(layout, rank, compute_actions(job, layout, rank));
}

Count slots_of(const Scenario& job, Count rank) {
  return std::ranges::max(schedule_step(job, PipelineLayout(job), rank), {}, &PipelineAction::slot).slot + 1;
}

struct PassTimes {
  Count forward, input, weight;
  Count pair = forward + input + weight;
};

/// The longest that a rank is idle in a step, if transfers take no time. A pair starts when it has both its inputs.
Count bubble_of(const Scenario& job, const PassTimes& times) {
  const PipelineLayout layout(job);
  const std::map<Kind, Count> durations{{Kind::forward, times.forward},
                                        {Kind::backward, times.input + times.weight},
                                        {Kind::backward_input, times.input},
                                        {Kind::backward_weight, times.weight}};
  std::map<std::tuple<Count, Direction, Count>, Count> ends;  // by stage, direction and micro-batch
  std::vector<std::vector<PipelineAction>> orders(job.pp);
  for (Count rank = 0; rank < job.pp; ++rank) orders[rank] = compute_actions(job, layout, rank);
  std::vector<Count> done(job.pp), clock(job.pp), busy(job.pp);

  const auto run_next = [&](Count rank) {
    if (done[rank] == std::ssize(orders[rank])) return false;
    const auto passes = std::span(orders[rank]).subspan(done[rank], orders[rank][done[rank]].paired ? 2 : 1);
    Count start = clock[rank];
    for (const PipelineAction& pass : passes) {
      const auto source = source_of(layout, {rank, pass.chunk}, pass.direction());
      if (!source) continue;
      const auto ready = ends.find({layout.stage_index(*source), pass.direction(), pass.micro_batch});
      if (ready == ends.end()) return false;
      start = std::max(start, ready->second);
    }
    const Count duration = passes.size() == 2 ? times.pair : durations.at(passes[0].kind);
    clock[rank] = start + duration;
    busy[rank] += duration;
    done[rank] += std::ssize(passes);
    for (const PipelineAction& pass : passes) {
      ends.try_emplace({layout.stage_index({rank, pass.chunk}), pass.direction(), pass.micro_batch}, clock[rank]);
    }
    return true;
  };
  for (bool moved = true; moved;) {
    moved = false;
    for (Count rank = 0; rank < job.pp; ++rank) moved |= run_next(rank);
  }
  for (Count rank = 0; rank < job.pp; ++rank) REQUIRE(done[rank] == std::ssize(orders[rank]));
  return std::ranges::max(clock) - std::ranges::min(busy);
}

}  // namespace

TEST_CASE("each schedule's order is PyTorch's or DualPipe's own") {
  std::ifstream file(RANKCAST_SOURCE_DIR "/tests/pipelines/orders.jsonl");
  int cases = 0;
  for (std::string line; std::getline(file, line); ++cases) {
    const Value recorded = parse_json(line);
    const std::string keys = to_json(recorded.at("keys"));
    INFO(keys);
    const Scenario job = pipeline_of(keys.substr(1, keys.size() - 2));
    for (Count rank = 0; rank < job.pp; ++rank)
      CHECK(order_of(job, rank) == recorded.at("ranks").items().at(rank).as_text());
  }
  CHECK(cases == 24);
}

TEST_CASE("1F1B warms up by the number of later stages") {
  const Scenario job = pipeline_of("pp: 3, grad_accum: 4");
  CHECK(order_of(job, 0) == "0F0 0F1 0F2 0B0 0F3 0B1 0B2 0B3");
  CHECK(order_of(job, 2) == "2F0 2B0 2F1 2B1 2F2 2B2 2F3 2B3");
  CHECK(slots_of(job, 0) == 3);
  CHECK(slots_of(job, 2) == 1);
}

TEST_CASE("the combined 1F1B schedule pairs each backward pass with a later micro-batch's forward pass") {
  const std::string common = "model: mixtral-8x7b, framework: megatron, ep: 2, a2a_overlap: true, ";
  CHECK(order_of(scenario_of(common + "grad_accum: 3"), 0) == "0F0 0F1&0B0 0F2&0B1 0B2");
  CHECK(order_of(scenario_of(common + "pp: 2, vpp: 2, grad_accum: 2"), 1) == "1F0 1F1 3F0 3F1&3B0 3B1 1B0 1B1");
}

TEST_CASE("a send follows its pass, and a receive comes just before its own or a pass sooner") {
  const auto whole_order = [](const std::string& keys) {
    const Scenario job = pipeline_of(keys);
    const PipelineLayout layout(job);
    return spelled(layout, 1, schedule_step(job, layout, 1));
  };
  CHECK(whole_order("pp: 3, grad_accum: 1") == "1RECV_F0 1F0 1SEND_F0 1RECV_B0 1B0 1SEND_B0");
  CHECK(whole_order("pp: 3, grad_accum: 1, schedule: zero_bubble") ==
        "1RECV_F0 1RECV_B0 1F0 1SEND_F0 1I0 1SEND_B0 1W0");
}

TEST_CASE("each schedule's bubble is its closed form") {
  const Count pp = GENERATE(2, 4, 6);
  const PassTimes times = GENERATE(PassTimes{10, 10, 10}, PassTimes{10, 14, 10}, PassTimes{10, 12, 8});
  const Count forward = times.forward, weight = times.weight, backward = times.input + weight;
  const auto bubble = [&](const char* keys) {
    return bubble_of(pipeline_of(fmt::format("pp: {}, grad_accum: {}, {}", pp, 4 * pp, keys)), times);
  };
  CAPTURE(pp, times.input, weight);
  CHECK(bubble("vpp: 1") == (pp - 1) * (forward + backward));
  CHECK(bubble("vpp: 3") == (pp - 1) * (forward + backward));
  CHECK(bubble("schedule: zero_bubble") == (pp - 1) * (forward + backward - 2 * weight));
  if (times.input == forward) CHECK(bubble("schedule: zbv") == (pp - 1) * forward);
  // DualPipe's README has this for each pair of stages but one. It is exact where F, I and W take equally long.
  const Count per_two_stages = times.pair + backward - 3 * weight;
  for (const auto& [schedule, stages] : {std::pair{"schedule: dualpipe", pp}, {"schedule: dualpipev", 2 * pp}}) {
    const Count closed_form = (stages / 2 - 1) * per_two_stages;
    CHECK(bubble(schedule) <= closed_form);
    CHECK(bubble(schedule) >= (times.input == forward ? closed_form : closed_form * 4 / 5));
  }
}

}  // namespace rankcast
