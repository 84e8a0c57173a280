// The vocabulary of scenarios, declared once: files are checked against it, and flags, help, docs, the JSON Schema
// and Python's arguments are made from it. Key `seq_len` is flag `--seq-len`; key `moe.top_k` is flag `--moe-top-k`.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "base/value.hpp"

namespace rankcast {

enum class KeyKind : std::uint8_t {
  count,     // a whole number, also as "8k" or "1e3"
  real,      // a number
  flag,      // true or false
  choice,    // one of `choices`, in any letter case
  path,      // text
  document,  // a name or a path, or an object inline
  names,     // one of `choices`, or a list of names, which text may separate by commas
  subset,    // a list of any of `choices`, which text may separate by commas
  counts,    // a list of whole numbers, which text may separate by commas; other text is left to the key's own reader
  reals,     // a list of numbers, which text may separate by commas
};

struct Scenario;

struct ScenarioKey {
  std::string_view name;  // a dot separates an object of a file from its member
  KeyKind kind = KeyKind::count;
  std::string_view group;         // a heading for help and docs; the keys of a group are adjacent
  std::string_view default_text;  // for people, since many defaults depend on other keys
  std::string_view help;
  std::vector<std::string_view> choices;
  double minimum = 0;  // of a count, a real or each of reals
  double maximum = 0;
  bool loads = false;  // it bears on which files are read, or on the model or the machine that they give

  // How the key reaches its member of Scenario. Null where resolution deals with the key itself.
  void (*assign)(Scenario& scenario, const Value& checked) = nullptr;
  Value (*read)(const Scenario& scenario) = nullptr;
  /// Where this is false the key reads as null, so that a stored scenario takes its default once it does apply.
  bool (*applies)(const Scenario& scenario) = nullptr;
};

std::span<const ScenarioKey> scenario_keys();
/// Null where there is no such key.
const ScenarioKey* find_scenario_key(std::string_view name);

/// `value`, which may be text from a flag, as the key's own type and spelling. Throws InputError, naming `file`.
Value checked_value(const ScenarioKey& key, const Value& value, std::string_view file = {});

}  // namespace rankcast
