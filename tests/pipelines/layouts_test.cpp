#include <string>

#include "model/helpers.hpp"
#include "model/layout_string.hpp"
#include "model/pipeline_layout.hpp"

namespace rankcast {
namespace {

/// A Megatron job of a model with 6 layers.
std::string six_layers(const std::string& keys) {
  return "model: {model_type: mixtral, num_hidden_layers: 6}, framework: megatron, gpus: 24, grad_accum: 24, " + keys;
}

std::string layout_of(const std::string& keys) { return megatron_layout(scenario_of(six_layers(keys))); }

}  // namespace

TEST_CASE("layers left over go to the middle, and the embedding and the loss may count as layers") {
  CHECK(layout_of("pp: 1") == "EttttttL");
  CHECK(layout_of("pp: 4") == "Et|tt|tt|tL");
  CHECK(layout_of("pp: 4, vpp: 2") == "E|t|t|t|t|t|t|L");
  CHECK(layout_of("pp: 2, schedule: zbv") == "Et|tt|tt|tL");
  CHECK(layout_of("pp: 2, mtp_layers: 2") == "Etttt|ttmmL");
  check_refused(six_layers("pp: 3, vpp: 3"), "6 layers, its embedding and its loss");
}

TEST_CASE("a list or Megatron's string places the layers, and sets vpp") {
  CHECK(layout_of("pp: 2, pipeline_layout: [1, 5]") == "Et|tttttL");
  CHECK(layout_of("pp: 2, pipeline_layout: '0, 3, 3, 0'") == "E|ttt|ttt|L");
  CHECK(layout_of("pp: 2, pipeline_layout: even") == "Ettt|tttL");
  CHECK(layout_of("pp: 3, pipeline_layout: 'Et*2|(t|)*3|t,L'") == "Ett|t|t|t||tL");
  CHECK(scenario_of(six_layers("pp: 3, pipeline_layout: 'Et*2|(t|)*3|t,L'")).vpp == 2);
  const Scenario stored =
      resolve_scenario({.keys = to_value(scenario_of(six_layers("pp: 2, pipeline_layout: Et|t*5L")))}).scenario;
  CHECK(megatron_layout(stored) == "Et|tttttL");
}

TEST_CASE("a layout string reads as launch scripts write it") {
  CHECK(expand_layout_string(R"( "Et*2\|(t*2\|)*2m\|L" )") == "Ett|tt|tt|m|L");
  CHECK(expand_layout_string("E(|t)*0tL") == "EtL");
  for (const char* wrong : {"E((t)*2)*2L", "E(tL", "Et)L", "ExL", "*2"}) {
    check_refusal([&] { expand_layout_string(wrong); }, "nor Megatron's string");
  }
  check_refusal([] { expand_layout_string("Et*L"); }, "without a count");
  for (const char* huge : {"t*99999999999999999999999", "(t*16000)*16000", "()*99999999999"}) {
    check_refusal([&] { expand_layout_string(huge); }, "more than 16384 symbols");
  }
}

TEST_CASE("each rank's chunks are the stages that its arrangement deals it") {
  const auto dealt = [](Arrangement arrangement, std::size_t stages) {
    const PipelineLayout layout(arrangement, 4, std::vector<VirtualStage>(stages));
    std::string text;
    for (Count chunk = 0; chunk < layout.chunks(); ++chunk) {
      for (Count rank = 0; rank < layout.ranks(); ++rank) {
        const RankChunk place{rank, chunk};
        text += std::to_string(layout.stage_index(place));
        CHECK(layout.place_of(layout.stage_index(place), layout.copy_at(place)) == place);
      }
    }
    return text;
  };
  CHECK(dealt(Arrangement::looped, 8) == "01234567");
  CHECK(dealt(Arrangement::v, 8) == "01237654");
  CHECK(dealt(Arrangement::mirrored, 4) == "01103223");
}

TEST_CASE("a pipeline that cannot work is refused with the rule that it breaks") {
  for (const auto& [keys, rule] : std::initializer_list<std::pair<const char*, const char*>>{
           {"pp: 2, pipeline_layout: [2, 2, 2]", "has 3 stages, but pp 2 x vpp 1"},
           {"pp: 2, pipeline_layout: []", "has 0 stages"},
           {"pp: 2, vpp: 2, pipeline_layout: [3, 3]", "has 2 stages"},
           {"pp: 2, pipeline_layout: [3, 4]", "has 7 decoder layers, but the model has 6"},
           {"pp: 2, pipeline_layout: ttt|tttL", "begin with the one embedding"},
           {"pp: 2, pipeline_layout: EtttL|tttL", "end with the one loss"},
           {"pp: 2, pipeline_layout: Ettt|tttmL", "has 1 m, but mtp_layers is 0"},
           {"pp: 2, mtp_layers: 1, pipeline_layout: Etttm|tttL", "has layers after them"},
           {"pp: 2, mtp_layers: 2, pipeline_layout: Et*6m|mL", "parts the depths"},
           {"pp: 2, mtp_layers: 1, pipeline_layout: Et*6|m||L", "last chunk of its rank"},
           {"pp: 2, mtp_layers: 1, pipeline_layout: Et*6||m|L, schedule: zbv", "from the loss"},
           {"a2a_overlap: true, ep: 2, mtp_layers: 2", "takes one depth"},
           {"pp: 2, schedule: zbv, vpp: 3", "ZBV needs vpp 2"},
           {"pp: 3, schedule: dualpipe", "even number of ranks"},
           {"pp: 2, a2a_overlap: true, ep: 2", "must be interleaved"},
           {"a2a_overlap: true", "ep is 1"},
           {"a2a_overlap: true, ep: 2, dispatcher: allgather", "allgather"},
           {"a2a_overlap: true, ep: 2, recompute: full", "repeats the exchange"},
           {"a2a_overlap: true, ep: 2, shared_expert_overlap: true", "shared_expert_overlap"},
           {"a2a_overlap: true, ep: 2, pp: 2, schedule: zbv", "pairs no forward"}}) {
    check_refused(six_layers(keys), rule);
  }
  check_refused("model: gpt2, framework: megatron, pp: 2, mtp_layers: 1", "more than a table of tokens");
  check_refused("pp: 4, grad_accum: 9, schedule: dualpipe", "Use 10");
  check_refused("pp: 4, grad_accum: 7, schedule: dualpipev", "Use 8");
  check_refused("pp: 4, grad_accum: 9, schedule: zero_bubble", "multiple of its 2 rounds");
  check_refused("pp: 2, schedule: zbv, framework: deepspeed", "DeepSpeed's pipeline engine holds one");
  check_refused("model: mixtral-8x7b, framework: fsdp2, ep: 2, a2a_overlap: true", "two micro-batches at once");
}

TEST_CASE("a schedule picks a framework that has it, and warns under one that has not") {
  const std::string common = "pp: 2, grad_accum: 4, ";
  const ResolvedScenario chosen = resolved(common + "schedule: dualpipev");
  CHECK(chosen.scenario.framework == Framework::fsdp2);
  CHECK(chosen.warnings.empty());
  CHECK(mentions(resolved(common + "schedule: dualpipe, framework: fsdp2").warnings,
                 "PyTorch's release has no DualPipe"));
  CHECK(mentions(resolved(common + "schedule: zbv, framework: megatron").warnings, "Megatron's release has no ZBV"));
  CHECK(mentions(resolved("schedule: zbv").warnings, "pp is 1"));
  CHECK(mentions(resolved("recompute_layers: 2").warnings, "it limits recompute full"));
}

}  // namespace rankcast
