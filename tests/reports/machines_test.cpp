// Jobs on which a better GPU once came out slower.
#include "support/catch.hpp"
#include "support/written_scenario.hpp"

namespace rankcast::testing {

TEST_CASE("fp32 attention is no slower on a B200 than on an H200") {
  const std::string_view job = "model: llama-3.2-1b, precision: fp32, seq_len: 8192, zero_stage: 2";
  CHECK(predict_written({job, "machine: dgx-b200"}).step_time < predict_written({job, "machine: dgx-h200"}).step_time);
}

}  // namespace rankcast::testing
