#include "report/csv.hpp"

#include <algorithm>
#include <string_view>
#include <vector>

#include "report/text/format.hpp"

namespace rankcast {
namespace {

std::string csv_text(std::string text) {
  const std::size_t first = text.find_first_not_of(' ');
  if (first != std::string::npos && std::string_view("=+-@\t\r\n").find(text[first]) != std::string_view::npos) {
    text.insert(0, "'");
  }
  // Some locales' spreadsheets split at semicolons.
  if (text.find_first_of(",;\"\t\r\n") == std::string::npos) return text;
  std::string quoted = "\"";
  for (const char character : text) quoted.append(character == '"' ? 2 : 1, character);
  return quoted + '"';
}

std::string csv_cell(const Value& value) {
  if (value.is_null()) return "";
  if (value.is_number()) return to_json(value);
  return csv_text(value.is_text() ? value.as_text() : to_json(value));
}

}  // namespace

std::string to_csv(const Value& rows) {
  std::vector<std::string> keys;
  for (const Value& row : rows.items()) {
    for (const Value::Member& member : row.members()) {
      if (std::ranges::find(keys, member.key) == keys.end()) keys.push_back(member.key);
    }
  }
  std::vector<std::string> cells(keys.size());
  std::ranges::transform(keys, cells.begin(), csv_text);
  std::string text = joined(cells, ",") + "\r\n";
  for (const Value& row : rows.items()) {
    std::ranges::transform(keys, cells.begin(), [&](const std::string& key) { return csv_cell(row.at(key)); });
    text += joined(cells, ",") + "\r\n";
  }
  return text;
}

}  // namespace rankcast
