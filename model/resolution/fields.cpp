#include "model/resolution/fields.hpp"

#include "model/scenario_keys.hpp"

namespace rankcast {

void assign_fields(const Settings& settings, Scenario& scenario) {
  for (const ScenarioKey& key : scenario_keys()) {
    if (const Value& value = settings.at(key.name); key.assign != nullptr && !value.is_null())
      key.assign(scenario, value);
  }
}

Value field_values(const Scenario& scenario) {
  Value values = Value::object();
  for (const ScenarioKey& key : scenario_keys()) {
    if (key.read == nullptr) continue;
    Value& value = values[key.name] = key.applies == nullptr || key.applies(scenario) ? key.read(scenario) : Value();
    if (key.kind == KeyKind::names) value = checked_value(key, value);
  }
  return values;
}

}  // namespace rankcast
