#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "report/text/style.hpp"

namespace rankcast {

enum class Align : std::uint8_t { left, right };

struct Column {
  std::string heading;
  Align align = Align::left;
};

/// Columns as wide as their cells, which may be coloured. Pass users' text through printable() first.
struct Table {
  std::vector<Column> columns;
  std::vector<std::vector<std::string>> rows;  // a row may be shorter than `columns`
};

/// Without the indent.
std::size_t width_of(const Table& table);
/// The line of headings is left out if all are empty.
std::string render(const Table& table, const Style& style, std::size_t indent = 2);

}  // namespace rankcast
