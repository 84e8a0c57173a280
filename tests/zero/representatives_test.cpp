// Stages 1 and 2 at a scale where a few ranks stand for all.
#include <algorithm>
#include <array>

#include "program/check.hpp"
#include "support/catch.hpp"
#include "support/written_scenario.hpp"

namespace rankcast::testing {
namespace {

struct JobFigures {
  double seconds = 0;
  std::array<double, 4> memory{};  // the most of any rank or node: allocated, device, host in a step, host ever
};

JobFigures figures_at(const Scenario& scenario, RankDetail detail) {
  const Prediction prediction = simulate(lower(scenario, detail), *scenario.machine);
  JobFigures figures{to_seconds(prediction.step_time),
                     {0, 0, in_gib(node_host_bytes(prediction)), in_gib(std::ranges::max(prediction.node.host))}};
  for (const RankPrediction& rank : prediction.ranks) {
    for (const PhaseMemory& phase : rank.phases) {
      figures.memory[0] = std::max(figures.memory[0], in_gib(phase.allocated));
      figures.memory[1] = std::max(figures.memory[1], in_gib(phase.device));
    }
  }
  return figures;
}

constexpr std::string_view kShortLlama = R"(gpus: 72, model: {model_type: llama, hidden_size: 4096,
  intermediate_size: 14336, num_hidden_layers: 8, num_key_value_heads: 8, vocab_size: 128256})";
constexpr std::string_view kExperts = "gpus: 32, ep: 8, moe: {num_experts: 16, every: 2}, recompute: full, ";

}  // namespace

TEST_CASE("a few ranks give the memory and the time of all") {
  const std::string variation =
      GENERATE(as<std::string>(), "zero_stage: 1, offload_optimizer: cpu", "zero_stage: 1, overlap_comm: true",
               "zero_stage: 2, grad_accum: 2", "zero_stage: 2, offload_optimizer: cpu, grad_accum: 4, recompute: full",
               "zero_stage: 2, offload_optimizer: cpu, overlap_comm: true, deepspeed: {zero_optimization: "
               "{round_robin_gradients: true}}",
               std::string(kExperts) + "zero_stage: 2",
               std::string(kExperts) + "zero_stage: 2, offload_optimizer: cpu, grad_accum: 2");
  INFO(variation);
  const Scenario scenario = written_scenario({kShortLlama, variation});
  const JobFigures all = figures_at(scenario, RankDetail::distinct);
  const JobFigures few = figures_at(scenario, RankDetail::representative);
  CHECK(few.seconds == Approx(all.seconds).epsilon(0.02));
  CHECK(figures_at(scenario, RankDetail::heaviest).seconds == Approx(all.seconds).epsilon(0.03));
  for (std::size_t level = 0; level < all.memory.size(); ++level) {
    CHECK(few.memory[level] == Approx(all.memory[level]).epsilon(0.01));
  }
  const ProgramSet program_set = lower(scenario, RankDetail::representative);
  CHECK(std::ssize(program_set.programs) < scenario.gpus / 2);
  CHECK(check_programs(program_set).empty());
}

TEST_CASE("the number of programs does not grow with the ranks") {
  const std::string_view job = "zero_stage: 2, offload_optimizer: cpu, grad_accum: 2, gpus: 4096";
  CHECK(lower(written_scenario({kShortLlama, job})).programs.size() < 20);
}

}  // namespace rankcast::testing
