#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/csv.hpp"

namespace rankcast {

/// Picks rows of a table. An expression such as "gpu=A100|A100-80GB,source!=old,m>=256" needs all its conditions to
/// hold, and a row passes if any expression does. A column that the table lacks is empty, but for `table`, which holds
/// the kind of table.
class RowFilter {
 public:
  /// Throws InputError, naming `flag`.
  RowFilter(const std::vector<std::string>& expressions, const std::string& flag);

  [[nodiscard]] bool empty() const { return expressions_.empty(); }
  [[nodiscard]] bool passes(const CsvTable& table, std::string_view kind, const CsvRow& row) const;

 private:
  enum class Relation : std::uint8_t { differs, at_least, at_most, equals };
  struct Condition {
    std::string column;
    Relation relation = Relation::equals;
    std::vector<std::string> values;
    double bound = 0;

    [[nodiscard]] bool holds(std::string_view cell) const;
  };
  static std::optional<Condition> parse(const std::string& text);

  std::vector<std::vector<Condition>> expressions_;
};

}  // namespace rankcast
