#include "api/planning/compare.hpp"

#include "cli/arguments.hpp"
#include "cli/output_kinds.hpp"
#include "report/csv.hpp"
#include "report/json/comparison_json.hpp"
#include "report/text/comparison_text.hpp"

namespace rankcast {
namespace {

Outcome run_compare(const Arguments& arguments, const Style& style) {
  const auto csv = arguments.output("csv", kTableOutput);
  CompareRequest request{.scenarios = {arguments.scenario()}, .vary = arguments.texts("vary")};
  for (std::size_t index = 1; index < arguments.operands().size(); ++index) {
    request.scenarios.push_back({.file = arguments.operands()[index], .keys = request.scenarios.front().keys});
  }
  const Comparison comparison = compare(request);
  if (csv) csv->write(to_csv(comparison_rows(comparison)));
  return {.document = to_value(comparison), .text = render_comparison(comparison, style)};
}

}  // namespace

Command compare_command() {
  return {
      .name = "compare",
      .summary = "How do these scenarios differ?",
      .description =
          "Shows scenarios side by side, or one scenario over the values of a key, and names what makes the "
          "difference. Flags hold for all of them.",
      .examples = {{"Three stages", "rankcast compare --model llama-3.1-8b --vary zero_stage=1,2,3"},
                   {"Two files",
                    "rankcast compare scenarios/moe-6.7b-16e-capped.yaml scenarios/moe-6.7b-16e-uncapped.yaml"}},
      .operands = {.most = 256},
      .options = {{"vary", OptionKind::text, "KEY=A,B,...",
                   "A key of the scenario or of the DeepSpeed config, and its values; repeat it for all combinations"},
                  {"csv", OptionKind::output_file, "FILE", "Also write the scenarios as CSV"}},
      .run = run_compare};
}

}  // namespace rankcast
