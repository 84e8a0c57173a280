#include "model/trainers/foreign_file.hpp"

#include <algorithm>
#include <filesystem>

#include <fmt/core.h>

#include "base/document.hpp"
#include "base/error.hpp"
#include "base/quantity.hpp"
#include "base/text.hpp"
#include "base/text_file.hpp"

namespace rankcast {
namespace {

/// The file's folder, those above it and the current one, each spelt from the file's path as it was typed.
std::vector<std::string> launch_folders(const std::string& file) {
  namespace fs = std::filesystem;
  std::error_code unknown;
  std::vector<std::string> folders{folder_of(file)};
  for (fs::path whole = fs::absolute(path_from("", file), unknown).lexically_normal().parent_path();
       whole.has_relative_path(); whole = whole.parent_path()) {
    const fs::path above = (fs::path(folders.back()) / "..").lexically_normal();
    folders.push_back(above == "." ? "" : above.string());
  }
  folders.emplace_back();
  return folders;
}

}  // namespace

ForeignFile::ForeignFile(const Value& document, std::string file, SettingSource source)
    : document_(document), file_(std::move(file)), source_(source) {}

const Value& ForeignFile::at(std::string_view path) const { return value_at(document_, path); }

bool ForeignFile::states(std::string_view path) const {
  return !at(path).is_null() && at(path) != "auto" && at(path) != "";
}

bool ForeignFile::is_null(std::string_view key) const {
  return document_.find(key) != nullptr && (at(key).is_null() || word(key) == "none");
}

bool ForeignFile::is_on(std::string_view path) const {
  return states(path) && word(path) != "none" && at(path) != Value::list() && to_number(at(path)) != 0.0 &&
         to_flag(at(path)).value_or(true);
}

std::string ForeignFile::word(std::string_view path) const {
  return states(path) ? lower_case(shown(at(path))) : std::string();
}

Count ForeignFile::count_or(std::string_view path, Count otherwise) const {
  constexpr Count kMost = 1 << 20;
  if (!states(path)) return otherwise;
  if (const auto count = to_count(at(path)); count && *count >= -1 && *count <= kMost) return *count;
  refuse(path, "is not a count", fmt::format("Give a whole number up to {}", kMost));
}

const Setting* ForeignFile::taken(std::string_view key) const {
  const auto found = std::ranges::find(findings_.settings, key, &Setting::key);
  return found == findings_.settings.end() ? nullptr : &*found;
}

void ForeignFile::take(std::string_view key, std::string_view path) {
  if (states(path)) take(key, path, at(path));
}

void ForeignFile::take(std::string_view key, std::string_view path, Value value) {
  if (taken(key) == nullptr) findings_.add({std::string(key), std::move(value), source_, file_, std::string(path)});
}

void ForeignFile::take_if_on(std::string_view key, std::string_view path, Value value) {
  if (is_on(path)) take(key, path, std::move(value));
}

void ForeignFile::take_path(std::string_view key, std::string_view path) {
  if (!is_on(path) || taken(key) != nullptr) return;
  take(key, path);
  if (!at(path).is_text()) return;
  for (const std::string& folder : launch_folders(file_)) {
    const std::string found = path_from(folder, at(path).as_text());
    if (!is_file(found) && !is_file(found + "/config.json")) continue;
    findings_.settings.back().folder = folder;
    return;
  }
}

void ForeignFile::assume(std::string_view key, Value value, std::string reason) {
  if (taken(key) == nullptr)
    findings_.add({std::string(key), std::move(value), SettingSource::file_default, file_, std::move(reason)});
}

void ForeignFile::leave_out(Unmodelled setting) { findings_.left_out.push_back({std::move(setting), source_}); }

void ForeignFile::leave_out(std::string_view path, MemoryEffect effect, std::string nearest, std::string key) {
  // An object's members are not read, and may be secrets.
  const bool plain = !at(path).is_object() && std::ranges::none_of(at(path).items(), &Value::is_object);
  leave_out({plain ? fmt::format("{} = {}", path, shown(at(path))) : std::string(path), effect, std::move(nearest),
             std::move(key)});
}

void ForeignFile::leave_out_if_on(MemoryEffect effect, std::initializer_list<std::string_view> paths) {
  for (const std::string_view path : paths) {
    if (is_on(path)) leave_out(path, effect, "without it");
  }
}

void ForeignFile::refuse(std::string_view path, std::string problem, std::string remedy) const {
  throw InputError(
      {file_, std::string(path), states(path) ? shown(at(path)) : "", std::move(problem), std::move(remedy)});
}

FoundSettings ForeignFile::findings(std::string_view tool) const {
  std::string list;
  for (const Setting& setting : findings_.settings) {
    if (!setting.stated()) continue;
    const std::string name = setting.written_as.substr(setting.written_as.rfind('.') + 1);
    list += fmt::format("{}{} {}", list.empty() ? "" : ", ", setting.key,
                        setting.value.is_object() ? "inline" : shown(setting.value));
    if (name != setting.key) list += fmt::format(" ({})", name);
  }
  FoundSettings all = findings_;
  if (source_ == SettingSource::trainer) all.tool = tool;
  all.assumptions.push_back(fmt::format("from {}, read as {}'s: {}", file_, tool, list.empty() ? "nothing" : list));
  return all;
}

}  // namespace rankcast
