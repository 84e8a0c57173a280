#include "search/verdict.hpp"

#include "machine/machine.hpp"
#include "model/model_source.hpp"
#include "support/catch.hpp"

namespace rankcast {
namespace {

Prediction needing(const Scenario& scenario, double share_of_device, bool fails) {
  Prediction prediction{.step_time = 1000, .ranks = {RankPrediction{.time = {.compute = 1000}}}};
  const auto bytes = static_cast<Bytes>(share_of_device * static_cast<double>(scenario.machine->device.memory_bytes()));
  prediction.ranks[0].phases.back() = {.allocated = bytes, .reserved = 2 * bytes, .device = 2 * bytes};
  if (fails) prediction.failure.emplace();
  return prediction;
}

}  // namespace

TEST_CASE("a verdict is marginal where the error of memory could turn it") {
  const Scenario scenario{
      .model = resolve_model("tiny-llama"),
      .machine = resolve_machine(parse_json(R"({"gpu": "h100-sxm", "runtimes": {"torch": {"memory_error": 0.1}}})"))};
  const auto verdict = [&](double share, bool fails) {
    return uncertainty_of(scenario, needing(scenario, share, fails)).verdict;
  };
  CHECK(verdict(0.9, false) == Verdict::fits);
  CHECK(verdict(0.92, false) == Verdict::marginal);
  CHECK(verdict(0.95, true) == Verdict::marginal);
  CHECK(verdict(1.09, true) == Verdict::marginal);
  CHECK(verdict(1.11, true) == Verdict::does_not_fit);
}

TEST_CASE("the range of a step widens on a GPU that nobody measured") {
  const auto error = [](const char* gpu) {
    const Scenario scenario{.model = resolve_model("tiny-llama"), .machine = resolve_machine(gpu)};
    return uncertainty_of(scenario, needing(scenario, 0.5, false)).time_error;
  };
  CHECK(error("rtx-3090") > 1.1 * error("h100-sxm"));
}

}  // namespace rankcast
