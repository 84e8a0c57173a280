#include "base/csv.hpp"

#include <string>

#include "model/helpers.hpp"
#include "support/catch.hpp"

namespace rankcast {
namespace {

double first_number(const std::string& text) {
  const CsvTable table = parse_csv(text, "f");
  return table.number(table.rows.front(), 0);
}

}  // namespace

TEST_CASE("a table's other cells tell thousands from fractions") {
  CHECK(first_number("a;b\n19.612;0,209\n") == 19612);
  CHECK(first_number("a;b\n19.612;0.209\n") == 19.612);
  CHECK(first_number("a;b\n19,612;0.209\n") == 19612);
  CHECK(first_number("a;b\n6.232;1234.567\n") == 6.232);
  CHECK(first_number("a;b\n1234,567;8\n") == 1234.567);
  CHECK(first_number("a;b\n2,044;8\n") == 2.044);
  CHECK(first_number("a,b\n2.044,8\n") == 2.044);
  CHECK(first_number("a\tb\n2,044\t0,5\n") == 2.044);
  CHECK(first_number("a;b\n1.234.567;8\n") == 1234567);
  CHECK(first_number("a;b\n19\u00A0612,5;8\n") == 19612.5);
  CHECK(first_number("a;b\n19'612.5;8\n") == 19612.5);
}

TEST_CASE("a number that reads two ways is refused") {
  check_refusal([] { first_number("a;b\n19.612;8\n"); }, "Write 19612 or 19.6120");
  check_refusal([] { first_number("a\tb\n2,044\t8\n"); }, "does not tell");
  check_refusal([] { first_number("a;b;c\n2.044;0,5;0.5\n"); }, "does not tell");
  const CsvTable counts = parse_csv("a;b\n4.096;4,096\n", "f");
  CHECK(counts.whole_number(counts.rows.front(), 0) == 4096);
  CHECK(counts.whole_number(counts.rows.front(), 1) == 4096);
}

}  // namespace rankcast
