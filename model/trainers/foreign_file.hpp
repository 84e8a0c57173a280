// Takes scenario keys from another tool's file, and records what was taken.
#pragma once

#include <initializer_list>
#include <string>
#include <string_view>

#include "base/units.hpp"
#include "model/resolution/settings.hpp"

namespace rankcast {

/// A `path` leads into the file by dots. The first value taken for a scenario key stands.
class ForeignFile {
 public:
  ForeignFile(const Value& document, std::string file, SettingSource source);

  [[nodiscard]] const Value& at(std::string_view path) const;
  /// Neither absent nor "auto".
  [[nodiscard]] bool states(std::string_view path) const;
  /// Written as null, which to some tools is not the same as absent.
  [[nodiscard]] bool is_null(std::string_view key) const;
  /// Stated, and not false, 0, "none" or empty.
  [[nodiscard]] bool is_on(std::string_view path) const;
  /// In lower case; empty where it is not stated.
  [[nodiscard]] std::string word(std::string_view path) const;
  [[nodiscard]] Count count_or(std::string_view path, Count otherwise) const;
  [[nodiscard]] const Setting* taken(std::string_view key) const;

  /// The value as it stands, if it is stated.
  void take(std::string_view key, std::string_view path);
  /// `value`, which `path` implies.
  void take(std::string_view key, std::string_view path, Value value);
  void take_if_on(std::string_view key, std::string_view path, Value value);
  /// A file named relative to the folder that the job is launched from, which is at or above this file, or is ours.
  void take_path(std::string_view key, std::string_view path);
  /// The tool's own default.
  void assume(std::string_view key, Value value, std::string reason);

  /// Records a setting that is not modelled; the arguments are those of Unmodelled.
  void leave_out(Unmodelled setting);
  void leave_out(std::string_view path, MemoryEffect effect, std::string nearest, std::string key = {});
  void leave_out_if_on(MemoryEffect effect, std::initializer_list<std::string_view> paths);
  [[noreturn]] void refuse(std::string_view path, std::string problem, std::string remedy) const;

  /// With one assumption that lists what was taken.
  [[nodiscard]] FoundSettings findings(std::string_view tool) const;

 private:
  const Value& document_;
  std::string file_;
  SettingSource source_;
  FoundSettings findings_;
};

}  // namespace rankcast
