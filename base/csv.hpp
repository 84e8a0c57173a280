// Tables as spreadsheets export them: commas, semicolons or tabs, quoted cells, decimal commas, empty rows, and title
// or comment rows above the header.
#pragma once

#include <cstddef>
#include <cstdint>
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
  /// For a column of counts, where "4.096" and "4,096" can only be 4096. The result may still have a fraction.
  [[nodiscard]] double whole_number(const CsvRow& row, std::size_t column) const;

  /// What a mark means in a cell such as "19.612", by the table's other cells.
  enum class Mark : std::uint8_t { unknown, decimal, thousands };
  Mark point = Mark::unknown, comma = Mark::unknown;
};

/// An empty cell, or what people and spreadsheets put where there is no value: "n/a", "#N/A", "NaN", "-", "?".
bool is_missing(std::string_view cell);

/// Throws InputError. The header is the first row that has as many filled cells as most rows do.
CsvTable parse_csv(std::string_view text, const std::string& file);

}  // namespace rankcast
