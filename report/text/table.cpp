#include "report/text/table.hpp"

#include <algorithm>

#include "report/text/format.hpp"

namespace rankcast {
namespace {

constexpr std::size_t kColumnGap = 2;

std::vector<std::size_t> column_widths(const Table& table) {
  std::vector<std::size_t> widths;
  widths.reserve(table.columns.size());
  for (const Column& column : table.columns) widths.push_back(display_width(column.heading));
  for (const auto& cells : table.rows) {
    for (std::size_t i = 0; i < cells.size(); ++i) widths.at(i) = std::max(widths.at(i), display_width(cells[i]));
  }
  return widths;
}

}  // namespace

std::size_t width_of(const Table& table) {
  std::size_t width = 0;
  for (const std::size_t column : column_widths(table)) width += kColumnGap + column;
  return width - kColumnGap;
}

std::string render(const Table& table, const Style& style, std::size_t indent) {
  std::vector<std::vector<std::string>> lines(1);
  bool has_headings = false;
  for (const Column& column : table.columns) {
    lines.front().push_back(style.dim(column.heading));
    has_headings = has_headings || !column.heading.empty();
  }
  if (!has_headings) lines.clear();
  lines.insert(lines.end(), table.rows.begin(), table.rows.end());

  const std::vector<std::size_t> widths = column_widths(table);
  std::string text;
  for (const auto& cells : lines) {
    std::string line(indent, ' ');
    for (std::size_t i = 0; i < cells.size(); ++i) {
      const std::string padding(widths[i] - display_width(cells[i]), ' ');
      line += table.columns[i].align == Align::left ? cells[i] + padding : padding + cells[i];
      line.append(kColumnGap, ' ');
    }
    line.erase(line.find_last_not_of(' ') + 1);
    text += line + '\n';
  }
  return text;
}

}  // namespace rankcast
