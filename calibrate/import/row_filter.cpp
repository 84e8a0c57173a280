#include "calibrate/import/row_filter.hpp"

#include <algorithm>
#include <array>

#include "base/error.hpp"
#include "base/named.hpp"
#include "base/quantity.hpp"
#include "base/text.hpp"

namespace rankcast {

RowFilter::RowFilter(const std::vector<std::string>& expressions, const std::string& flag) {
  for (const std::string& expression : expressions) {
    std::vector<Condition>& conditions = expressions_.emplace_back();
    for (const std::string& text : split(expression, ',')) {
      const std::optional<Condition> condition = parse(text);
      if (!condition) {
        throw InputError({"", flag, shown(text), "this is not a condition",
                          "Write column=a|b, column!=a|b, column>=number or column<=number."});
      }
      conditions.push_back(*condition);
    }
  }
}

std::optional<RowFilter::Condition> RowFilter::parse(const std::string& text) {
  using enum Relation;
  for (const auto& [relation, sign] :
       std::to_array<Named<Relation>>({{differs, "!="}, {at_least, ">="}, {at_most, "<="}, {equals, "="}})) {
    const std::size_t at = text.find(sign);
    if (at == std::string::npos || at == 0) continue;
    const std::string operand = text.substr(at + sign.size());
    Condition condition{std::string(trimmed(text.substr(0, at))), relation, split(operand, '|')};
    if (condition.values.empty()) condition.values.emplace_back();
    if (condition.relation == Relation::at_least || condition.relation == Relation::at_most) {
      const std::optional<double> bound = to_number(operand);
      if (!bound) return std::nullopt;
      condition.bound = *bound;
    }
    return condition;
  }
  return std::nullopt;
}

bool RowFilter::Condition::holds(std::string_view cell) const {
  if (relation == Relation::equals || relation == Relation::differs) {
    return (std::ranges::find(values, cell) != values.end()) == (relation == Relation::equals);
  }
  const std::optional<double> number = to_number(cell);
  return number && (relation == Relation::at_least ? *number >= bound : *number <= bound);
}

bool RowFilter::passes(const CsvTable& table, std::string_view kind, const CsvRow& row) const {
  const auto holds = [&](const Condition& condition) {
    if (const std::optional<std::size_t> column = table.find_column(condition.column)) {
      return condition.holds(row.cells[*column]);
    }
    return condition.holds(condition.column == "table" ? kind : "");
  };
  return std::ranges::any_of(expressions_,
                             [&](const auto& conditions) { return std::ranges::all_of(conditions, holds); });
}

}  // namespace rankcast
