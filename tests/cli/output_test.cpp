#include "report/csv.hpp"
#include "report/html/timeline_data.hpp"
#include "report/text/format.hpp"
#include "report/text/table.hpp"
#include "support/catch.hpp"

namespace rankcast {

TEST_CASE("numbers keep three digits across the edges of their units") {
  CHECK(format_bytes(1023) == "1023 B");
  CHECK(format_bytes(3'369'207'808) == "3.14 GiB");
  CHECK(format_seconds(0.99996) == "1.00 s");
  CHECK(format_seconds(0.0412) == "41.2 ms");
  CHECK(format_seconds(3 * 86'400) == "3.00 days");
  CHECK(format_si(999'600) == "1.00 M");
  CHECK(format_si(6.12e14, "FLOP/s") == "612 TFLOP/s");
  CHECK(format_parameters(8'030'261'248) == "8.03 B");
  CHECK(format_count(-123'456) == "-123,456");
}

TEST_CASE("colour and wide encodings take no columns") {
  const Style colour{.colour = true};
  const Table table{.columns = {{"name"}, {"n", Align::right}}, .rows = {{colour.bad("größe"), "1"}, {"a", "100"}}};
  CHECK(without_colour(render(table, colour, 0)) == "name     n\ngröße    1\na      100\n");
  CHECK(wrap("> ", "one two three", 9) == "> one two\n  three\n");
}

TEST_CASE("a CSV cell never becomes a formula or two cells") {
  const Value rows = Value::list({Value::object({{"name", "=1+1"}, {"x", -2}}),
                                  Value::object({{"name", "a,\"b\"\nc"}, {"late", true}}),
                                  Value::object({{"name", " @sum"}, {"x", 0.5}})});
  CHECK(to_csv(rows) == "name,x,late\r\n'=1+1,-2,\r\n\"a,\"\"b\"\"\nc\",,true\r\n' @sum,0.5,\r\n");
}

TEST_CASE("a page's timeline shows the parts of collectives that no kernel covers") {
  Prediction prediction{.step_time = 100, .ranks = {{}}};
  prediction.ranks[0].timeline.spans = {{Stream::compute, OpKind::kernel, "a", 10, 20},
                                        {Stream::compute, OpKind::kernel, "b", 30, 60},
                                        {Stream::gather, OpKind::collective, "c", 0, 40},
                                        {Stream::reduce, OpKind::collective, "d", 35, 70}};
  const Value data = timeline_data(prediction);
  std::vector<Count> starts_and_lengths;
  for (const Value& bar : data.at("lanes").items().back().at("bars").items()) {
    starts_and_lengths.insert(starts_and_lengths.end(), {bar.items()[0].as_integer(), bar.items()[1].as_integer()});
  }
  CHECK(starts_and_lengths == std::vector<Count>{0, 10, 20, 10, 60, 10});
}

TEST_CASE("thinning a long timeline keeps its busy time and its peak") {
  constexpr Count kKernels = 50'000;
  Prediction prediction{.step_time = kKernels * 1'000, .ranks = {{}}};
  Timeline& timeline = prediction.ranks[0].timeline;
  for (Count index = 0; index < kKernels; ++index) {
    timeline.spans.push_back({Stream::compute, OpKind::kernel, "k", index * 1'000, index * 1'000 + 600});
    timeline.memory.push_back({index * 1'000, {index == 12'345 ? 999 : index % 7}});
  }
  const Value data = timeline_data(prediction);
  const std::vector<Value>& bars = data.at("lanes").items().front().at("bars").items();
  Count busy = 0, peak = 0;
  for (const Value& bar : bars) busy += bar.items()[2].as_integer();
  for (const Value& row : data.at("memory").items()) peak = std::max(peak, row.items()[2].as_integer());
  CHECK(bars.size() < 20'000);
  CHECK(busy == kKernels * 600);
  CHECK(peak == 999);
}

}  // namespace rankcast
