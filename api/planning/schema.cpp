#include "api/planning/schema.hpp"

#include <string>

#include "base/version.hpp"
#include "machine/profile.hpp"
#include "model/scenario_keys.hpp"

namespace rankcast {
namespace {

Value of_type(Value type) { return Value::object({{"type", std::move(type)}}); }

Value closed_object(Value properties) {
  return Value::object({{"type", "object"}, {"properties", std::move(properties)}, {"additionalProperties", false}});
}

Value schema_document(const char* title, const Value& body) {
  Value schema = Value::object({{"$schema", "https://json-schema.org/draft/2020-12/schema"}, {"title", title}});
  for (const auto& [key, value] : body.members()) schema[key] = value;
  return schema;
}

template <NamedEnum Enum>
Value one_of() {
  return Value::object({{"enum", Value::list_of(all_names<Enum>())}});
}

/// Null leaves a key to its default.
Value key_type_schema(const ScenarioKey& key) {
  const auto number = [&](const char* type) {
    return Value::object({{"type", Value::list({type, "string", "null"})},
                          {"pattern", "^[0-9.]"},  // "8k"
                          {"minimum", key.minimum},
                          {"maximum", key.maximum}});
  };
  const auto list_of = [](const Value& items) {
    return Value::object({{"type", Value::list({"string", "array", "null"})}, {"items", items}});
  };
  switch (key.kind) {
    case KeyKind::count:
      return number("integer");
    case KeyKind::real:
      return number("number");
    case KeyKind::flag:
      return of_type(Value::list({"boolean", "null"}));
    case KeyKind::choice: {
      Value choices = Value::list_of(key.choices);
      choices.push_back({});
      return Value::object({{"enum", choices}});
    }
    case KeyKind::path:
      return of_type(Value::list({"string", "null"}));
    case KeyKind::document:
      return of_type(Value::list({"string", "object", "null"}));
    case KeyKind::subset:
      return list_of(Value::object({{"type", "string"}, {"enum", Value::list_of(key.choices)}}));
    case KeyKind::names:
      return list_of(of_type("string"));
    case KeyKind::counts:
      return list_of(number("integer"));
    case KeyKind::reals:
      return list_of(number("number"));
  }
  return {};
}

Value figure_values_schema() {
  Machine machine;
  const Figures figures(machine);
  Value properties = Value::object();
  for (const Figure& figure : figures.all()) {
    Value& schema = properties[figure.key] = of_type(figure.real != nullptr ? "number" : "integer");
    schema[figure.range == Figure::Range::positive ? "exclusiveMinimum" : "minimum"] = 0;
    if (figure.range == Figure::Range::share) schema["maximum"] = 1;
  }
  return closed_object(properties);
}

}  // namespace

Value scenario_schema() {
  Value properties =
      Value::object({{"$schema", of_type("string")}, {"format", Value::object({{"const", kDocumentFormat}})}});
  for (const ScenarioKey& key : scenario_keys()) {
    Value schema = key_type_schema(key);
    schema["description"] =
        std::string(key.help) + (key.default_text.empty() ? "" : ". Default: " + std::string(key.default_text));
    const std::size_t dot = key.name.find('.');
    if (dot == std::string_view::npos) {
      properties[key.name] = schema;
      continue;
    }
    Value& parent = properties[key.name.substr(0, dot)];
    if (parent.is_null()) parent = closed_object(Value::object());
    parent["properties"][key.name.substr(dot + 1)] = schema;
  }
  properties["unmodelled"] =
      Value::object({{"type", "array"},
                     {"items", of_type("object")},
                     {"description", "Written by rankcast: settings of the job's files that are not modelled"}});
  return schema_document("rankcast scenario", closed_object(properties));
}

Value profile_schema() {
  Value group = closed_object(Value::object({{"basis", one_of<Basis>()},
                                             {"source", of_type("string")},
                                             {"fit", of_type("object")},
                                             {"values", figure_values_schema()}}));
  group["required"] = Value::list({"basis", "values"});
  Value properties = Value::object({{"format", Value::object({{"const", kDocumentFormat}})},
                                    {"intra_node", one_of<IntraNode>()},
                                    {"versions", of_type("object")},
                                    {"runtimes", of_type("object")},
                                    {"figures", Value::object({{"type", "array"}, {"items", group}})}});
  for (const char* key : {"name", "description", "base", "like", "device"}) properties[key] = of_type("string");
  Value profile = closed_object(properties);
  profile["required"] = Value::list({"format", "figures"});
  return schema_document("rankcast machine profile", profile);
}

}  // namespace rankcast
