// Jobs on which a better GPU once came out slower.
#include "support/catch.hpp"
#include "support/written_scenario.hpp"

namespace rankcast::testing {

TEST_CASE("fp32 attention is no slower on a B200 than on an H200") {
  const std::string_view job = "model: llama-3.2-1b, precision: fp32, seq_len: 8192, zero_stage: 2";
  CHECK(predict_written({job, "machine: dgx-b200"}).step_time < predict_written({job, "machine: dgx-h200"}).step_time);
}

TEST_CASE("one flush of the allocator's cache does not make an H100 slower than an A100") {
  const std::string_view job = R"(gpus: 4, seq_len: 4096, zero_stage: 3, attention: eager, loss: fused_linear_ce,
    model: {model_type: gemma2, vocab_size: 256000, hidden_size: 4608, intermediate_size: 36864, num_hidden_layers: 6,
            num_attention_heads: 32, num_key_value_heads: 16, head_dim: 128})";
  CHECK(predict_written({job, "machine: dgx-h100"}).step_time < predict_written({job, "machine: dgx-a100"}).step_time);
}

}  // namespace rankcast::testing
