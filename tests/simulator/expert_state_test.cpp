// The answer's division of a rank's state into the experts' and the dense rest.
#include "support/catch.hpp"
#include "support/written_scenario.hpp"

namespace rankcast {
namespace {

TEST_CASE("the experts' state is what their parameters need, in flat buffers too") {
  // Bytes for each of a rank's expert parameters, with 2 ranks that hold the same experts. Gradients
  // come and go, so the figure at the peak has a range.
  const auto [keys, least, most] = GENERATE(table<const char*, double, double>({
      {"framework: megatron, zero_stage: 0", 18, 18},
      {"framework: megatron, zero_stage: 1", 6 + 12 / 2.0, 6 + 12 / 2.0},
      {"framework: fsdp2", 12 / 2.0, 16 / 2.0},
      {"framework: deepspeed, zero_stage: 2", 2 + 14 / 2.0, 2 + 20 / 2.0},
      {"framework: deepspeed, zero_stage: 3", 16 / 2.0, 22 / 2.0},
  }));
  INFO(keys);
  constexpr double kExpertParameters = 48.0 * 128 / 8 * 3 * 2048 * 768;
  const Prediction prediction = testing::predict_written({"model: qwen3-30b-a3b, gpus: 16, ep: 8, seq_len: 16", keys});
  const PeakSnapshot& peak = prediction.ranks[prediction.worst_rank].peak;
  const double each = static_cast<double>(peak.expert_state) / kExpertParameters;
  CHECK(each > least * 0.99);
  CHECK(each < most * 1.01);
  CHECK(peak.dense_state > 0);
}

}  // namespace
}  // namespace rankcast
