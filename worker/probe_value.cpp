// Probes as JSON objects, for workers and for files of samples. Values go by name, so that stored files outlive the
// enums.
#include <array>
#include <cmath>
#include <stdexcept>
#include <type_traits>

#include <fmt/core.h>

#include "machine/profile.hpp"
#include "worker/probe.hpp"

namespace rankcast {
namespace {

using ProbeNames = std::vector<std::string_view>;

constexpr Count kLargestProbeField = Count{1} << 40;

template <class Enum>
ProbeNames names_up_to(Enum last) {
  ProbeNames names;
  for (int index = 0; index <= static_cast<int>(last); ++index) names.push_back(name_of(static_cast<Enum>(index)));
  return names;
}

ProbeNames probe_names(ProbeKind /*of*/) {
  return {"product",
          "sustained_product",
          "grouped",
          "attention",
          "streaming",
          "host_adam",
          "collective",
          "copy",
          "disk",
          "product_beside_collective",
          "collective_beside_product",
          "launch",
          "sync"};
}
ProbeNames probe_names(HostCost /*of*/) {
  return {"kernel", "library", "allocation", "collective", "transfer", "event", "driver", "fsdp_hook"};
}
ProbeNames probe_names(ProbeScope /*of*/) { return {"node", "world", "rail"}; }
ProbeNames probe_names(Runtime /*of*/) { return {"torch", "native"}; }
ProbeNames probe_names(AttentionKind /*of*/) { return {"sdpa", "flash", "flash3"}; }
ProbeNames probe_names(kernel::Transpose /*of*/) { return {"a_bt", "a_b", "at_b"}; }
ProbeNames probe_names(Direction /*of*/) { return {"forward", "backward"}; }
ProbeNames probe_names(DType /*of*/) { return names_up_to(DType::fp8); }
ProbeNames probe_names(StreamingKind /*of*/) { return names_up_to(StreamingKind::optimizer); }
ProbeNames probe_names(CollectiveKind /*of*/) { return names_up_to(CollectiveKind::send); }
ProbeNames probe_names(Tier /*of*/) { return names_up_to(Tier::locked); }

template <class AnyProbe, class Visit>
void for_each_probe_field(AnyProbe& probe, Visit visit) {
  visit("kind", probe.kind);
  visit("dtype", probe.dtype);
  visit("batch", probe.batch);
  visit("rows", probe.rows);
  visit("columns", probe.columns);
  visit("depth", probe.depth);
  visit("bytes", probe.bytes);
  visit("layout", probe.layout);
  visit("direction", probe.direction);
  visit("streaming", probe.streaming);
  visit("collective", probe.collective);
  visit("scope", probe.scope);
  visit("group_size", probe.group_size);
  visit("tier", probe.tier);
  visit("alone", probe.alone);
  visit("attention", probe.attention);
  visit("cost", probe.cost);
  visit("runtime", probe.runtime);
  visit("series", probe.series);
  visit("size", probe.size);
}

template <class Field>
std::optional<Field> probe_field_from(const Value& value) {
  if constexpr (std::is_enum_v<Field>) {
    const ProbeNames names = probe_names(Field{});
    for (std::size_t index = 0; index < names.size(); ++index) {
      if (value == Value(names[index])) return static_cast<Field>(index);
    }
  } else if constexpr (std::is_same_v<Field, bool>) {
    if (value.kind() == Value::Kind::boolean) return value.as_bool();
  } else if constexpr (std::is_floating_point_v<Field>) {
    if (value.is_number()) return value.as_real();
  } else if (value.kind() == Value::Kind::integer && value.as_integer() >= 0 &&
             value.as_integer() <= kLargestProbeField) {
    return value.as_integer();
  }
  return std::nullopt;
}

}  // namespace

std::string_view name_of(HostCost cost) { return probe_names(cost)[static_cast<std::size_t>(cost)]; }

Value to_value(const Probe& probe) {
  Value fields = Value::object();
  for_each_probe_field(probe, [&]<class Field>(const char* key, const Field& field) {
    if constexpr (std::is_enum_v<Field>) {
      fields[key] = probe_names(field).at(static_cast<std::size_t>(field));
    } else {
      fields[key] = field;
    }
  });
  return fields;
}

Probe probe_from(const Value& value) {
  Probe probe;
  for_each_probe_field(probe, [&]<class Field>(const char* key, Field& field) {
    const std::optional<Field> read = probe_field_from<Field>(value.at(key));
    if (!read) throw std::runtime_error(fmt::format("a probe's {} cannot be {}", key, to_json(value.at(key))));
    field = *read;
  });
  // Sizes are multiplied and divided by.
  const double volume = static_cast<double>(probe.batch) * static_cast<double>(probe.rows) *
                        static_cast<double>(probe.columns) * static_cast<double>(probe.depth);
  if (volume < 1 || volume > std::exp2(50)) throw std::runtime_error("a probe's sizes are out of range");
  return probe;
}

}  // namespace rankcast
