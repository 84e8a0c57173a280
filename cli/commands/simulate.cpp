#include "api/planning/simulate.hpp"

#include <fmt/core.h>

#include "api/planning/advice.hpp"
#include "cli/arguments.hpp"
#include "cli/output_kinds.hpp"
#include "report/html/timeline_data.hpp"
#include "report/json/advice_json.hpp"
#include "report/text/plan_text.hpp"
#include "report/text/simulation_text.hpp"
#include "report/trace.hpp"

namespace rankcast {
namespace {

std::string predicted_trace(const Simulation& simulation) {
  std::vector<TracedRank> ranks;
  for (const RankPrediction& rank : simulation.prediction.ranks) {
    ranks.insert(&rank == &simulation.worst_rank() ? ranks.begin() : ranks.end(),
                 {fmt::format("predicted rank {}", rank.simulated_rank), &rank.timeline});
  }
  return to_trace(ranks);
}

ExitStatus exit_status_of(const Simulation& simulation) {
  if (simulation.uncertainty.verdict == Verdict::unknown) return ExitStatus::no_verdict;
  return simulation.fits() ? ExitStatus::done : ExitStatus::does_not_fit;
}

Outcome run_simulate(const Arguments& arguments, const Style& style) {
  const bool drawn = arguments.has("html");
  const auto trace = arguments.output("trace", kTraceOutput);
  const ScenarioInputs inputs(arguments.scenario());
  const Simulation simulation = simulate(inputs.resolve(), {.timeline = drawn || trace});
  if (trace) trace->write(predicted_trace(simulation));
  Outcome outcome{.document = to_value(simulation),
                  .text = render_simulation(simulation, style),
                  .status = exit_status_of(simulation)};
  if (!simulation.fits() && arguments.flag("advice", true)) {
    const search::Advice advice = advise(inputs, simulation);
    outcome.document["advice"] = to_value(advice);
    outcome.text += render_advice(advice, style);
  }
  outcome.text += render_notes(simulation.resolved.warnings, simulation.resolved.assumptions, style);
  if (drawn) {
    outcome.page_extras["job"] = describe_job(simulation.scenario());
    outcome.page_extras["timeline"] = timeline_data(simulation.prediction, simulation.scenario().pp > 1);
  }
  return outcome;
}

}  // namespace

Command simulate_command() {
  return {.name = "simulate",
          .summary = "Does it fit, how fast, and why?",
          .description =
              "Predicts each rank's memory in every phase of a training job, and the time of a step. Exits with status "
              "3 if the job does not fit, and 5 if a setting that is not modelled leaves that open.",
          .examples = {{"A built-in model under ZeRO-3",
                        "rankcast simulate --model llama-3.1-8b --machine dgx-h100 --zero-stage 3 --seq-len 4k"},
                       {"Your own files",
                        "rankcast simulate --model config.json --deepspeed ds_config.json --machine a100-sxm-80gb "
                        "--gpus 16"},
                       {"A page to send to a colleague",
                        "rankcast simulate --model qwen3-8b --framework fsdp2 --recompute full --html step.html"}},
          .options = {trace_option(),
                      {.name = "advice",
                       .help = "If the job does not fit, simulate changes that might; --no-advice saves that second"}},
          .run = run_simulate};
}

}  // namespace rankcast
