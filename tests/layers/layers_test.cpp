// Mixers, sparse attention and towers: that each gives sound programs, and what sets each apart.
#include <algorithm>
#include <string>

#include <fmt/core.h>

#include "api/planning/simulate.hpp"
#include "base/text.hpp"
#include "calibrate/measured.hpp"
#include "machine/profile.hpp"
#include "model/helpers.hpp"
#include "model/layers/sublayer.hpp"
#include "program/check.hpp"
#include "support/written_scenario.hpp"

namespace rankcast::testing {
namespace {

constexpr const char* kSmallWidths = R"(hidden_size: 64, intermediate_size: 128, num_hidden_layers: 2, head_dim: 16,
    num_attention_heads: 4, num_key_value_heads: 4, vocab_size: 256, num_experts: 8, num_experts_per_tok: 2,
    moe_intermediate_size: 32)";

Value small_job(const Value& entry, const std::string& keys) {
  Value job = keys_of("seq_len: 128, machine: dgx-h100, gpus: 4"), model = keys_of(kSmallWidths);
  overlay(model, entry.at("model"));
  job["model"] = model;
  if (entry.at("tower").is_object()) {
    job["model"] = keys_of("vision_config: {hidden_size: 32, num_hidden_layers: 2, num_attention_heads: 4}");
    overlay(job["model"], entry.at("tower"));
    job["model"]["text_config"] = model;
    overlay(job, keys_of("images: 2, image_patches: 36"));
  }
  overlay(job, keys_of(keys));
  return job;
}

const Value& small_models() {
  static const Value kModels = read_document(RANKCAST_SOURCE_DIR "/tests/layers/models.yaml");
  return kModels;
}

Simulation simulate_small(std::string_view name, const std::string& keys) {
  return simulate(ScenarioRequest{.keys = small_job(small_models().at(name), keys)});
}

/// Whether the job has all the words of one of the entry's refusals.
bool is_refused(const Value& entry, const std::string& keys) {
  return std::ranges::any_of(entry.at("refuses").items(), [&](const Value& refusal) {
    return std::ranges::all_of(split(refusal.as_text(), ' '), [&](const auto& word) { return mentions(keys, word); });
  });
}

TEST_CASE("every kind of layer gives sound programs under every framework and cut") {
  for (const auto& [name, entry] : small_models().members()) {
    for (const std::string keys :
         {"framework: ddp, mixer_kernels: torch, micro_batch: 2", "framework: fsdp1, recompute: full",
          "framework: fsdp2, lora_rank: 4, base_bits: 4", "framework: fsdp2, tp: 2",
          "framework: fsdp2, cp: 2, attention: flash", "framework: deepspeed, zero_stage: 3, recompute: full",
          "framework: deepspeed, zero_stage: 2, tp: 2", "framework: deepspeed, zero_stage: 1, cp: 2",
          "framework: megatron, tp: 2, sequence_parallel: true", "framework: megatron, cp: 2",
          "framework: megatron, pp: 2, grad_accum: 2"}) {
      INFO(name << ", " << keys);
      const ScenarioRequest request{.keys = small_job(entry, keys)};
      if (is_refused(entry, keys)) {
        CHECK_THROWS_AS(resolve_scenario(request), InputError);
        continue;
      }
      std::vector<std::string> faults{"it was refused"};
      CHECK_NOTHROW(faults = check_programs(lower(resolve_scenario(request).scenario)));
      CHECK_THAT(faults, Catch::Equals(std::vector<std::string>()));
    }
  }
}

TEST_CASE("peaks are those of the real libraries on a null GPU") {
  for (const std::string& line : split(read_text_file(RANKCAST_SOURCE_DIR "/tests/layers/recordings.jsonl"), '\n')) {
    const Value recording = parse_json(line);
    INFO(recording.at("name").as_text());
    const Scenario job = resolve_scenario({.keys = recording.at("scenario")}).scenario;
    const Bytes peak = simulate(lower(job), *job.machine).ranks[0].usage.tensor_bytes.peak;
    const Value& known_error = recording.at("within");
    CHECK(static_cast<double>(peak) ==
          Approx(recording.at("peak_bytes").as_real()).epsilon(known_error.is_null() ? 0.01 : known_error.as_real()));
  }
}

TEST_CASE("the executor refuses every one of them by name") {
  for (const auto& [name, entry] : small_models().members()) {
    INFO(name);
    const ScenarioRequest request{.keys = small_job(entry, "runtime: native, framework: ddp")};
    check_refusal([&] { lower(resolve_scenario(request).scenario); }, "native runtime");
  }
}

TEST_CASE("a fused mixer's memory and time are linear in the sequence, and its fallback needs more") {
  const auto activations = [](const char* name, Count length, const char* kernels) {
    const Simulation job =
        simulate_small(name, fmt::format("framework: ddp, seq_len: {}, mixer_kernels: {}", length, kernels));
    const TensorBytes& bytes = job.worst_rank().usage.tensor_bytes;
    return static_cast<double>(bytes.forward - bytes.at_rest);
  };
  for (const char* name : {"delta net", "delta attention", "mamba", "mamba-2 beside attention"}) {
    INFO(name);
    CHECK(activations(name, 8192, "fused") == Approx(2 * activations(name, 4096, "fused")).epsilon(0.02));
    CHECK(activations(name, 4096, "torch") > 1.3 * activations(name, 4096, "fused"));
  }
}

TEST_CASE("Megatron cuts a mixer by heads, and transformers leaves it whole") {
  const auto held = [](const char* keys) {
    return static_cast<double>(
        predict_written({"model: {model_type: mamba2, num_hidden_layers: 2, vocab_size: 256}", keys})
            .ranks[0]
            .usage.tensor_bytes.at_rest);
  };
  CHECK(held("framework: megatron, gpus: 2, tp: 2") == Approx(held("framework: megatron, gpus: 1") / 2).epsilon(0.02));
  CHECK(held("framework: fsdp2, gpus: 2, tp: 2") == Approx(held("framework: fsdp2, gpus: 1")).epsilon(0.02));
}

TEST_CASE("attention costs the keys that a token sees") {
  const auto keys_seen = [](Attention attention, Count length) {
    attention.heads = attention.qk_dim = 1;
    return mixing_macs(attention, length);
  };
  CHECK(keys_seen({}, 1000) == 500.5);
  CHECK(keys_seen({.window = 100}, 1000) == Approx(100 - 100.0 * 99 / 2000));
  CHECK(keys_seen({.window = 100, .chunked = true}, 1000) == 50.5);
  CHECK(keys_seen({.selected = 100}, 1000) == keys_seen({.window = 100}, 1000));
}

TEST_CASE("a tower holds its weights without an image, and state only when it is trained") {
  const auto bytes = [](const char* keys) {
    return simulate_small("tower with taps", std::string("framework: ddp, gpus: 1, ") + keys)
        .worst_rank()
        .usage.tensor_bytes;
  };
  const Bytes text_alone =
      simulate(ScenarioRequest{.keys = small_job(keys_of("model: {model_type: qwen3}"), "framework: ddp, gpus: 1")})
          .worst_rank()
          .usage.tensor_bytes.at_rest;
  const TensorBytes frozen = bytes("freeze_vision: true"), trained = bytes("");
  CHECK(bytes("images: 0, freeze_vision: true").at_rest == frozen.at_rest);
  CHECK(frozen.at_rest > text_alone);
  CHECK(trained.at_rest - text_alone == 6 * (frozen.at_rest - text_alone));  // in fp32, with two moments
  CHECK(trained.forward - trained.at_rest > frozen.forward - frozen.at_rest);
}

double bytes_launched(const Program& program, kernel::Opaque::Pattern pattern) {
  double bytes = 0;
  for (const Call& call : program.calls(Phase::steady_step)) {
    for (const Op& op : program.blocks[call.block].ops) {
      const auto* opaque =
          op.kind == OpKind::kernel ? std::get_if<kernel::Opaque>(&program.kernels[op.subject]) : nullptr;
      if (opaque == nullptr || opaque->pattern != pattern) continue;
      for (const Operand& operand : program.operands_of(op)) bytes += static_cast<double>(operand.bytes().scale);
    }
  }
  return bytes;
}

TEST_CASE("a mixer's probe moves the bytes that its layer does") {
  using Pattern = kernel::Opaque::Pattern;
  struct Case {
    StreamingKind kind;
    Pattern pattern;
    const char* model;
  };
  for (const auto& [kind, pattern, model] :
       {Case{StreamingKind::delta_rule, Pattern::delta_rule, "{model_type: qwen3_5_text, linear_num_key_heads: 32}"},
        Case{StreamingKind::chunk_scan, Pattern::chunk_scan, "{model_type: mamba2, num_heads: 64, n_groups: 1}"},
        Case{StreamingKind::selective_scan, Pattern::selective_scan, "{model_type: mamba}"},
        Case{StreamingKind::convolution, Pattern::convolution, "{model_type: mamba}"}}) {
    INFO(name_of(kind));
    const Scenario job =
        written_scenario({"framework: ddp, gpus: 1, precision: bf16_pure, seq_len: 8192",
                          "model: " + std::string(model), "model: {hidden_size: 2048, num_hidden_layers: 1}"});
    const Probe probe{
        .kind = ProbeKind::streaming, .rows = 8192, .columns = 4096, .streaming = kind, .runtime = Runtime::torch};
    const auto work = std::get<StreamingWork>(std::get<KernelWork>(*work_of(probe, {1, 1})));
    CHECK(work.kind == kind);
    CHECK(work.bytes == Approx(bytes_launched(lower_rank(job, 0), pattern)).epsilon(0.01));
  }
}

TEST_CASE("time in kernels that nobody measured widens the range, until they are measured") {
  ResolvedScenario job = resolved("model: {model_type: mamba2, num_hidden_layers: 4}, gpus: 1, seq_len: 8192");
  const double guessed = simulate(job).uncertainty.time_error;
  Machine measured = *job.scenario.machine;
  record_origin(measured, {Basis::measured, "a test", {"streaming.chunk_scan.efficiency"}, {}});
  job.scenario.machine = std::make_shared<const Machine>(measured);
  CHECK(guessed > simulate(job).uncertainty.time_error + 0.01);
  CHECK(simulate_small("indexer of tokens", "").job.time_error > 0);
  CHECK(simulate_small("mamba", "mixer_kernels: torch").job.time_error > 0);
  CHECK(simulate_small("chunks", "").job.time_error == 0);
}

TEST_CASE("a quantised checkpoint keeps its own format under adapters") {
  const auto bits_of_value = [](const std::string& format) {
    const auto at_rest = [](const std::string& model) {
      return predict_written({"framework: ddp, gpus: 1, precision: bf16_pure, lora_rank: 1, lora_targets: q_proj",
                              "model: {model_type: llama, num_hidden_layers: 1, " + model + "}"})
          .ranks[0]
          .usage.tensor_bytes.at_rest;
    };
    constexpr double kValues = 4096 * (4 * 4096 + 3 * 11008);
    return 16 - 8 * static_cast<double>(at_rest("") - at_rest("quantization_config: {" + format + "}")) / kValues;
  };
  CHECK(bits_of_value("quant_method: awq, bits: 4, group_size: 128") == Approx(4 + 20.0 / 128));
  CHECK(bits_of_value("quant_method: gptq, bits: 8, group_size: 32") == Approx(8 + 24.0 / 32));
  CHECK(bits_of_value("quant_method: fp8, weight_block_size: [128, 128]") == Approx(8 + 32.0 / 16384));
  CHECK(bits_of_value("quant_method: modelopt, quant_algo: NVFP4") == Approx(4.5));
  CHECK(bits_of_value("quant_method: bitsandbytes, load_in_4bit: true, bnb_4bit_use_double_quant: false") ==
        Approx(4.5));
  CHECK(bits_of_value("quant_method: awq, bits: 4, modules_to_not_convert: [mlp, self_attn]") == 16);
}

TEST_CASE("a key that the family does not know is named, and a harmless one is not") {
  CHECK(
      mentions(resolved("model: {model_type: llama, extra_heads: 4, pad_token_id: 0}").warnings, "them: extra_heads."));
  CHECK(resolved("model: {model_type: llama, pad_token_id: 0}").warnings.empty());
}

TEST_CASE("a stored config keeps the share of a head that turns") {
  const Scenario job = scenario_of("model: {model_type: phi3, rope_parameters: {partial_rotary_factor: 0.5}}");
  CHECK(attention_layers(*resolve_scenario({.keys = to_value(job)}).scenario.model)[0]->rotary_dim == 48);
}

}  // namespace
}  // namespace rankcast::testing
