// Tables as spreadsheets export them: commas, semicolons or tabs, quoted cells, decimal commas, empty rows, and title
// or comment rows above the header.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace rankcast {

struct CsvRow {
  int line = 0;
  std::vector<std::string> cells;  // trimmed, one for each column
};

struct CsvTable {
  std::string file;
  std::vector<std::string> columns;
  std::vector<CsvRow> rows;

  /// Whatever the letter case.
  [[nodiscard]] std::optional<std::size_t> find_column(std::string_view name) const;
  // These throw InputError, naming the file, the line and the column.
  [[nodiscard]] std::size_t column(std::string_view name) const;
  [[nodiscard]] double number(const CsvRow& row, std::size_t column) const;

  bool decimal_commas = false;  // some cell can only be read that way
};

/// An empty cell, or what people and spreadsheets put where there is no value: "n/a", "#N/A", "NaN", "-", "?".
bool is_missing(std::string_view cell);

/// Throws InputError. The header is the first row that has as many filled cells as most rows do.
CsvTable parse_csv(std::string_view text, const std::string& file);

}  // namespace rankcast
