#include "worker/measurement.hpp"

#include <limits>

namespace rankcast {
namespace {

template <class Item, class Write>
Value write_each(const std::vector<Item>& items, Write write) {
  Value list = Value::list();
  for (const Item& item : items) list.push_back(write(item));
  return list;
}

template <class Read>
auto read_each(const Value& list, Read read) {
  std::vector<decltype(read(list))> items;
  items.reserve(list.items().size());
  for (const Value& item : list.items()) items.push_back(read(item));
  return items;
}

Value write_integers(const std::vector<Count>& numbers) { return Value::list_of(numbers); }

std::vector<Count> read_integers(const Value& list) {
  return read_each(list, [](const Value& number) { return number.as_integer(); });
}

template <std::size_t Size>
std::array<Count, Size> read_fixed(const Value& list) {
  std::array<Count, Size> numbers{};
  for (std::size_t index = 0; index < Size; ++index) numbers[index] = list.items().at(index).as_integer();
  return numbers;
}

Value write_usage(const RankUsage& usage) {
  const auto& [at_rest, forward, backward, step, peak, generation, scoring] = usage.tensor_bytes;  // no RL is run
  Value collectives = Value::list();
  for (const Traffic& traffic : usage.collectives) collectives.push_back(Value::list({traffic.calls, traffic.bytes}));
  return Value::object({{"tensor_bytes", Value::list({at_rest, forward, backward, step, peak})},
                        {"tier_peaks", Value::list_of(usage.tier_peaks)},
                        {"collectives", collectives}});
}

RankUsage read_usage(const Value& value) {
  const auto [at_rest, forward, backward, step, peak] = read_fixed<5>(value.at("tensor_bytes"));
  RankUsage usage{{at_rest, forward, backward, step, peak}, read_fixed<kTierCount>(value.at("tier_peaks"))};
  for (std::size_t kind = 0; kind < kCountedCollectives; ++kind) {
    const auto [calls, bytes] = read_fixed<2>(value.at("collectives").items().at(kind));
    usage.collectives[kind] = {calls, bytes};
  }
  return usage;
}

Value write_kind(const KindSample& sample) { return Value::list({sample.kind, sample.calls, sample.time}); }

KindSample read_kind(const Value& value) {
  const auto& fields = value.items();
  return {fields.at(0).as_text(), fields.at(1).as_integer(), fields.at(2).as_integer()};
}

Value write_step(const StepSample& step) {
  return Value::object({{"loss", step.loss},
                        {"time_ns", step.time},
                        {"section_ns", Value::list_of(step.section_time)},
                        {"by_kind", write_each(step.by_kind, write_kind)}});
}

StepSample read_step(const Value& value) {
  // JSON has no word for a loss that has diverged.
  const Value& loss = value.at("loss");
  return {loss.is_number() ? loss.as_real() : std::numeric_limits<double>::quiet_NaN(),
          value.at("time_ns").as_integer(), read_fixed<3>(value.at("section_ns")),
          read_each(value.at("by_kind"), read_kind)};
}

Value write_load(const RoutedTokens& load) {
  return Value::list({load.module, load.micro_batch, write_integers(load.tokens)});
}

RoutedTokens read_load(const Value& value) {
  const auto& fields = value.items();
  return {static_cast<ModuleId>(fields.at(0).as_integer()), fields.at(1).as_integer(), read_integers(fields.at(2))};
}

Value write_operation(const TimedOperation& timed) {
  return Value::list(
      {static_cast<int>(timed.stream), static_cast<int>(timed.op_kind), timed.name, timed.start, timed.end});
}

TimedOperation read_operation(const Value& value) {
  const auto& fields = value.items();
  return {static_cast<Stream>(fields.at(0).as_integer()), static_cast<OpKind>(fields.at(1).as_integer()),
          fields.at(2).as_text(), fields.at(3).as_integer(), fields.at(4).as_integer()};
}

}  // namespace

Value to_value(const TrainingOptions& options) {
  return Value::object({{"steps", options.steps},
                        {"seed", options.seed},
                        {"repeat_batch", options.repeat_batch},
                        {"time_operations", options.time_operations},
                        {"dump_path", options.dump_path}});
}

TrainingOptions training_options_from(const Value& value) {
  return {value.at("steps").as_integer(), static_cast<std::uint64_t>(value.at("seed").as_integer()),
          value.at("repeat_batch").as_bool(), value.at("time_operations").as_bool(), value.at("dump_path").as_text()};
}

Value to_value(const RankMeasurement& measurement) {
  const StepRecord& last = measurement.last_step;
  const auto& [process, baseline, tensors, pending] = measurement.peaks;
  return Value::object({{"rank", measurement.rank},
                        {"steps", write_each(measurement.steps, write_step)},
                        {"usage", write_usage(last.usage)},
                        {"counts", write_each(last.counts, write_integers)},
                        {"expert_loads", write_each(last.expert_loads, write_load)},
                        {"operations", write_each(last.operations, write_operation)},
                        {"peaks", Value::list({process, baseline, tensors, pending})}});
}

RankMeasurement rank_measurement_from(const Value& value) {
  const auto [process, baseline, tensors, pending] = read_fixed<4>(value.at("peaks"));
  return {static_cast<Rank>(value.at("rank").as_integer()),
          read_each(value.at("steps"), read_step),
          {read_usage(value.at("usage")), read_each(value.at("counts"), read_integers),
           read_each(value.at("expert_loads"), read_load), read_each(value.at("operations"), read_operation)},
          {process, baseline, tensors, pending}};
}

std::string_view kind_name(const Program& program, const Op& op) {
  if (op.kind == OpKind::kernel) return name_of(program.kernels[op.subject]);
  if (op.kind == OpKind::collective) return name_of(program.collectives[op.subject].kind);
  return "transfer";
}

}  // namespace rankcast
