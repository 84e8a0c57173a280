#include "model/deepspeed/document.hpp"

#include <algorithm>
#include <array>
#include <limits>

#include <fmt/core.h>

#include "base/document.hpp"
#include "base/error.hpp"
#include "base/quantity.hpp"
#include "base/text.hpp"

namespace rankcast {
namespace {

// DeepSpeed takes these with or without "stage3_".
constexpr auto kStage3Names = std::to_array<std::string_view>(
    {"prefetch_bucket_size", "param_persistence_threshold", "model_persistence_threshold", "max_live_parameters",
     "max_reuse_distance", "gather_16bit_weights_on_model_save", "module_granularity_threshold",
     "use_all_reduce_for_fetch_params", "allgather_sequential"});

/// "$BATCH_SIZE", "${STAGE}", "CONFIG_MBSIZE".
bool is_placeholder(std::string_view text) {
  const auto is_capital = [](char letter) { return (letter >= 'A' && letter <= 'Z') || letter == '_'; };
  return text.starts_with('$') || text.starts_with("{{") ||
         (text.size() > 2 && std::ranges::all_of(text.substr(0, 3), is_capital));
}

}  // namespace

DeepSpeedDocument::DeepSpeedDocument(Value written, std::string file)
    : root_(std::move(written)), file_(std::move(file)) {
  if (!root_.is_object()) {
    throw InputError({.file = file_, .problem = "does not hold keys and values", .remedy = "Give a JSON object"});
  }
  rename(root_, "", "bfloat16", "bf16", at("bfloat16"));
  if (at("zero_optimization").kind() == Value::Kind::boolean) {
    root_["zero_optimization"] = Value::object({{"stage", at("zero_optimization") == true ? 1 : 0}});
  }
  if (at("zero_optimization").is_object()) modernise_zero(root_["zero_optimization"]);
}

void DeepSpeedDocument::rename(Value& block, std::string_view prefix, std::string_view old_name, std::string_view name,
                               const Value& value) const {
  if (block.find(old_name) == nullptr) return;
  if (block.find(name) != nullptr) {
    refuse(fmt::format("{}{}", prefix, old_name), fmt::format("stands beside {}, its other name", name),
           fmt::format("Keep {} alone", name));
  }
  Value kept = value;  // it may be a member of the block
  block.erase(old_name);
  if (!kept.is_null()) block[name] = std::move(kept);
}

void DeepSpeedDocument::modernise_zero(Value& zero) const {
  constexpr std::string_view kPrefix = "zero_optimization.";
  for (const std::string_view name : kStage3Names)
    rename(zero, kPrefix, name, fmt::format("stage3_{}", name), zero.at(name));
  constexpr std::string_view kOldGather = "stage3_gather_fp16_weights_on_model_save";
  rename(zero, kPrefix, kOldGather, "stage3_gather_16bit_weights_on_model_save", zero.at(kOldGather));
  for (const auto& [old_name, name] :
       {std::pair{"cpu_offload", "offload_optimizer"}, {"cpu_offload_param", "offload_param"}}) {
    const bool enabled = is_on(fmt::format("{}{}", kPrefix, old_name));
    rename(zero, kPrefix, old_name, name, enabled ? Value::object({{"device", "cpu"}}) : Value());
  }
  zero.erase("cpu_offload_use_pin_memory");  // DeepSpeed accepts it and does nothing
}

std::optional<bool> DeepSpeedDocument::flag(std::string_view path) const {
  if (!states(path)) return std::nullopt;
  if (const auto flag = to_flag(at(path))) return flag;
  refuse_type(path, "true or false");
}

std::optional<Count> DeepSpeedDocument::count(std::string_view path, Count least, Count most) const {
  if (!states(path)) return std::nullopt;
  const Value& value = at(path);
  // Of text, DeepSpeed takes plain digits only.
  const bool readable = !value.is_text() || parse_number(trimmed(value.as_text())).kind() == Value::Kind::integer;
  const auto whole = to_count(value);
  if (whole && !readable)
    refuse(path, "DeepSpeed cannot read this text as a whole number", fmt::format("Write {} without quotes", *whole));
  if (whole && *whole >= least && *whole <= most) return whole;
  if (!to_number(value)) refuse_type(path, "a whole number");
  // jq and JavaScript round 2^63 - 1, which stands for no limit, up.
  if (most == std::numeric_limits<Count>::max() && *to_number(value) >= static_cast<double>(most)) return most;
  refuse(path, whole || *to_number(value) > static_cast<double>(most) ? "is out of range" : "is not a whole number",
         fmt::format("Give a whole number from {} to {}", least, most));
}

std::optional<double> DeepSpeedDocument::real(std::string_view path, double least, double most) const {
  if (!states(path)) return std::nullopt;
  const auto number = to_number(at(path));
  if (!number) refuse_type(path, "a number");
  if (*number < least || *number > most)
    refuse(path, "is out of range", fmt::format("Give a number from {} to {}", least, most));
  return number;
}

std::optional<DType> DeepSpeedDocument::dtype(std::string_view path) const {
  if (!states(path)) return std::nullopt;
  std::string name = lower_case(shown(at(path)));
  if (name.starts_with("torch.")) name.erase(0, name.find('.') + 1);
  if (name == "fp32" || name == "float32" || name == "float") return DType::fp32;
  if (name == "fp16" || name == "float16" || name == "half") return DType::fp16;
  if (name == "bf16" || name == "bfloat16" || name == "bfp16") return DType::bf16;
  refuse_type(path, "fp32, fp16 or bf16");
}

std::optional<std::vector<std::string>> DeepSpeedDocument::names(std::string_view path) const {
  if (!states(path)) return std::nullopt;
  if (at(path).is_text()) return std::vector{at(path).as_text()};
  if (!at(path).is_list() || !std::ranges::all_of(at(path).items(), &Value::is_text))
    refuse_type(path, "a list of names");
  std::vector<std::string> list;
  for (const Value& name : at(path).items()) list.push_back(name.as_text());
  return list;
}

void DeepSpeedDocument::refuse(std::string_view path, std::string problem, std::string remedy) const {
  const Value& value = at(path);
  throw InputError({file_, shown(path), value.is_object() || value.is_null() ? "" : shown(value), std::move(problem),
                    std::move(remedy)});
}

void DeepSpeedDocument::refuse_type(std::string_view path, std::string_view expected) const {
  const std::string text = shown(at(path));
  if (text.starts_with("True") || text.starts_with("False") || text.starts_with("None")) {
    refuse(path, "is Python's spelling, which DeepSpeed reads as text", "Write true, false or null");
  }
  if (is_placeholder(text))
    refuse(path, "is a placeholder that no script has filled in", fmt::format("Put {} or \"auto\" there", expected));
  refuse(path, fmt::format("is not {}", expected), fmt::format("Give {}", expected));
}

}  // namespace rankcast
