// What the rows of the key table are written with.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "base/named.hpp"
#include "model/scenario.hpp"
#include "model/scenario_keys.hpp"

namespace rankcast::key_row {

class Row {
 public:
  Row(std::string_view name, KeyKind kind, std::string_view group, std::string_view default_text, std::string_view help)
      : key_{name, kind, group, default_text, help} {}

  Row& between(double minimum, double maximum) {
    key_.minimum = minimum;
    return with(&ScenarioKey::maximum, maximum);
  }
  Row& among(std::vector<std::string_view> choices) { return with(&ScenarioKey::choices, std::move(choices)); }
  Row& as(KeyKind kind) { return with(&ScenarioKey::kind, kind); }
  Row& loads() { return with(&ScenarioKey::loads, true); }
  Row& only(decltype(ScenarioKey::applies) applies) { return with(&ScenarioKey::applies, applies); }
  Row& reads(decltype(ScenarioKey::read) read) { return with(&ScenarioKey::read, read); }
  Row& assigns(decltype(ScenarioKey::assign) assign) { return with(&ScenarioKey::assign, assign); }

  operator ScenarioKey() const { return key_; }

 private:
  template <class Member>
  Row& with(Member ScenarioKey::* member, Member value) {
    key_.*member = std::move(value);
    return *this;
  }

  ScenarioKey key_;
};

using Names = std::vector<std::string>;

template <class Field>
concept NamedSet = std::is_same_v<Field, EnumSet<typename Field::Member>>;

template <class Field>
concept Optional = std::is_same_v<Field, std::optional<typename Field::value_type>>;

/// A member of type Value takes its kind from Row::as().
template <class Field>
constexpr KeyKind kind_of() {
  if constexpr (Optional<Field>) return kind_of<typename Field::value_type>();
  if (NamedSet<Field>) return KeyKind::subset;
  if (NamedEnum<Field>) return KeyKind::choice;
  if (std::is_same_v<Field, bool>) return KeyKind::flag;
  if (std::is_integral_v<Field>) return KeyKind::count;
  if (std::is_same_v<Field, std::string>) return KeyKind::path;
  return std::is_same_v<Field, Names> ? KeyKind::names : KeyKind::real;
}

template <class Field>
void assign(const Value& checked, Field& field) {
  if constexpr (NamedEnum<Field>) {
    field = enum_named<Field>(checked.as_text()).value();
  } else if constexpr (NamedSet<Field>) {
    field = {};
    for (const Value& name : checked.items()) field.insert(enum_named<typename Field::Member>(name.as_text()).value());
  } else if constexpr (Optional<Field>) {
    assign(checked, field.emplace());
  } else if constexpr (std::is_same_v<Field, Value>) {
    field = checked;
  } else if constexpr (std::is_same_v<Field, bool>) {
    field = checked.as_bool();
  } else if constexpr (std::is_integral_v<Field>) {
    field = static_cast<Field>(checked.as_integer());
  } else if constexpr (std::is_same_v<Field, std::string>) {
    field = checked.as_text();
  } else if constexpr (std::is_same_v<Field, Names>) {
    field.clear();
    if (checked.is_text()) field.push_back(checked.as_text());
    for (const Value& name : checked.items()) field.push_back(name.as_text());
  } else {
    field = checked.as_real();
  }
}

template <class Field>
Value value_of(const Field& field) {
  if constexpr (NamedEnum<Field>) {
    return name_of(field);
  } else if constexpr (NamedSet<Field>) {
    Value names = Value::list({});
    for (const auto& [member, name] : names_of(typename Field::Member{})) {
      if (field.contains(member)) names.push_back(name);
    }
    return names;
  } else if constexpr (Optional<Field>) {
    return field ? value_of(*field) : Value();
  } else if constexpr (std::is_same_v<Field, Names>) {
    return Value::list_of(field);
  } else {
    return field;
  }
}

/// The row of the member that `path` leads to, as in member<&Scenario::moe, &MoeSettings::top_k>.
template <auto... path>
Row member(std::string_view name, std::string_view group, std::string_view default_text, std::string_view help) {
  using Field = std::remove_cvref_t<decltype((std::declval<Scenario&>().*....*path))>;
  Row row(name, kind_of<Field>(), group, default_text, help);
  if constexpr (NamedEnum<Field>) row.among(all_names<Field>());
  if constexpr (NamedSet<Field>) row.among(all_names<typename Field::Member>());
  return row.assigns([](Scenario& job, const Value& checked) { assign(checked, (job.*....*path)); })
      .reads([](const Scenario& job) { return value_of((job.*....*path)); });
}

}  // namespace rankcast::key_row
