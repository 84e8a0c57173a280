#include "model/csv.hpp"

#include <algorithm>
#include <array>
#include <map>

#include <fmt/core.h>

#include "model/error.hpp"
#include "model/quantity.hpp"
#include "model/suggest.hpp"

namespace rankcast {
namespace {

constexpr std::size_t kMaxCsvCells = 4'000'000;
constexpr std::size_t kRowsThatShowTheLayout = 50;

class CsvScanner {
 public:
  CsvScanner(std::string_view text, char separator, const std::string& file)
      : rest_(text), separator_(separator), file_(file) {}

  /// Up to `most` rows that are neither empty nor comments, without the empty cells at their ends.
  std::vector<CsvRow> rows(std::size_t most) {
    std::vector<CsvRow> found;
    while (!rest_.empty() && found.size() < most) {
      if (rest_.starts_with('#') || rest_.starts_with("sep="))
        rest_.remove_prefix(std::min(rest_.find('\n'), rest_.size()));
      CsvRow row{.line = line_};
      do {
        row.cells.push_back(cell());
      } while (take() == separator_);
      while (!row.cells.empty() && row.cells.back().empty()) row.cells.pop_back();
      if (!row.cells.empty()) found.push_back(std::move(row));
    }
    return found;
  }

 private:
  char take() {
    if (rest_.empty()) return '\n';
    const char letter = rest_[0];
    rest_.remove_prefix(1);
    if (letter == '\n') ++line_;
    return letter;
  }

  std::string cell() {
    if (++cells_ > kMaxCsvCells) {
      throw InputError({.file = file_,
                        .problem = fmt::format("has more cells than the limit of {}", kMaxCsvCells),
                        .remedy = "Keep the rows that matter"});
    }
    std::string text;
    while (rest_.starts_with(' ')) take();
    // A doubled quote closes the quoted part and opens the next.
    for (bool first = true; rest_.starts_with('"'); first = false) {
      if (const char quote = take(); !first) text += quote;
      while (!rest_.empty() && !rest_.starts_with('"')) text += take();
      take();
    }
    while (!rest_.empty() && rest_[0] != separator_ && rest_[0] != '\n') text += take();
    return std::string(trimmed(text));
  }

  std::string_view rest_;
  char separator_;
  const std::string& file_;
  int line_ = 1;
  std::size_t cells_ = 0;
};

std::size_t filled_cells(const CsvRow& row) {
  return static_cast<std::size_t>(std::ranges::count_if(row.cells, [](const auto& cell) { return !cell.empty(); }));
}

/// The commonest number of filled cells, the larger in a tie, and how many rows have it.
std::pair<std::size_t, std::size_t> usual_width(const std::vector<CsvRow>& rows) {
  std::map<std::size_t, std::size_t, std::greater<>> rows_by_width;
  for (const CsvRow& row : rows) ++rows_by_width[filled_cells(row)];
  if (rows_by_width.empty()) return {0, 0};
  return *std::ranges::max_element(rows_by_width, {}, [](const auto& entry) { return entry.second; });
}

/// The one that splits most rows alike. The comma is last, since it also stands inside numbers.
char separator_of(std::string_view text, const std::string& file) {
  char best = ',';
  std::size_t most = 0;
  for (const char separator : {'\t', ';', ','}) {
    const auto [width, rows] = usual_width(CsvScanner(text, separator, file).rows(kRowsThatShowTheLayout));
    if (width > 1 && rows > most) {
      most = rows;
      best = separator;
    }
  }
  return best;
}

/// "1.234,5" as "1234.5".
std::string with_decimal_point(std::string cell) {
  if (cell.find(',') == std::string::npos) return cell;
  std::erase(cell, '.');
  std::ranges::replace(cell, ',', '.');
  return cell;
}

bool shows_decimal_comma(const std::string& cell, char separator) {
  const std::size_t comma = cell.rfind(',');
  if (comma == std::string::npos || cell.find('.', comma) != std::string::npos) return false;
  // "1,024" could be either; spreadsheets separate by semicolons where the comma is the decimal sign.
  return to_number(with_decimal_point(cell)) && (separator == ';' || to_number(cell).value_or(0) < 1000);
}

}  // namespace

std::optional<std::size_t> CsvTable::find_column(std::string_view name) const {
  const auto found = std::ranges::find_if(columns, [name](const auto& column) { return same_name(column, name); });
  return found == columns.end() ? std::nullopt : std::optional<std::size_t>(found - columns.begin());
}

std::size_t CsvTable::column(std::string_view name) const {
  if (const auto index = find_column(name)) return *index;
  throw InputError({.file = file,
                    .key = std::string(name),
                    .problem = "there is no such column among " + shown(Value::list_of(columns)),
                    .remedy = "Name it in the header row"});
}

double CsvTable::number(const CsvRow& row, std::size_t column) const {
  const std::string& cell = row.cells.at(column);
  if (const auto number = to_number(decimal_commas ? with_decimal_point(cell) : cell)) return *number;
  throw InputError({.file = file,
                    .key = fmt::format("line {}, {}", row.line, shown(columns[column])),
                    .value = shown(cell),
                    .problem = "is not a number",
                    .remedy = "Mend the cell or remove the row"});
}

bool is_missing(std::string_view cell) {
  constexpr std::array<std::string_view, 17> kWords{"",    "n/a",  "na",   "n.a.", "#n/a",        "<na>",
                                                    "nan", "null", "-",    "--",   "–",           "—",
                                                    "?",   "tbd",  "k.a.", "#nv",  "not measured"};
  return std::ranges::find(kWords, lower_case(cell)) != kWords.end();
}

CsvTable parse_csv(std::string_view text, const std::string& file) {
  const char separator = separator_of(text, file);
  std::vector<CsvRow> rows = CsvScanner(text, separator, file).rows(kMaxCsvCells);
  if (rows.empty()) throw InputError({.file = file, .problem = "is empty", .remedy = "Give a table with a header row"});
  const std::size_t width = usual_width(rows).first;
  const auto header = std::ranges::find_if(rows, [width](const CsvRow& row) { return filled_cells(row) >= width; });

  CsvTable table{.file = file, .columns = header->cells};
  for (auto row = header + 1; row != rows.end(); ++row) {
    if (row->cells.size() > table.columns.size() || (table.rows.size() + 1) * table.columns.size() > kMaxCsvCells) {
      throw InputError(
          {.file = file,
           .problem = fmt::format("line {}: more cells than the header has or the limit allows", row->line),
           .remedy = fmt::format("Put quotes around cells that hold a '{}'", separator)});
    }
    row->cells.resize(table.columns.size());
    if (row->cells == table.columns) continue;  // the header again, where files were joined
    table.decimal_commas |=
        std::ranges::any_of(row->cells, [=](const auto& cell) { return shows_decimal_comma(cell, separator); });
    table.rows.push_back(std::move(*row));
  }
  return table;
}

}  // namespace rankcast
