#include "report/trace.hpp"

#include <array>
#include <iterator>
#include <unordered_map>

#include <fmt/format.h>

#include "base/value.hpp"
#include "base/version.hpp"

namespace rankcast {
namespace {

double microseconds(Nanoseconds time) { return static_cast<double>(time) / 1000; }

std::string_view trace_category(OpKind kind) {
  if (kind == OpKind::kernel) return "kernel";
  if (kind == OpKind::collective) return "collective";
  return kind == OpKind::transfer ? "transfer" : "host";
}

void append_spans(std::string& text, std::size_t process, const Timeline& timeline) {
  const auto out = std::back_inserter(text);
  std::array<bool, kStreamCount> named{};
  std::unordered_map<std::string_view, std::string> quoted_names;
  for (const Span& span : timeline.spans) {
    const auto thread = static_cast<std::size_t>(span.stream) + 1;
    if (!named[thread - 1]) {
      named[thread - 1] = true;
      fmt::format_to(out, R"(,{}{{"ph":"M","name":"thread_name","pid":{},"tid":{},"args":{{"name":{}}}}})", '\n',
                     process, thread, to_json(timeline.stream_name(span.stream)));
    }
    std::string& name = quoted_names[span.name];
    if (name.empty()) name = to_json(span.name);
    fmt::format_to(out, R"(,{}{{"ph":"X","name":{},"cat":"{}","pid":{},"tid":{},"ts":{:.3f},"dur":{:.3f}{}}})", '\n',
                   name, trace_category(span.kind), process, thread, microseconds(span.start),
                   microseconds(span.end - span.start), span.critical ? R"(,"args":{"critical":true})" : "");
  }
}

/// Each counter only where it changes.
void append_counters(std::string& text, std::size_t process, const std::vector<MemorySample>& samples) {
  const auto append = [&](std::string_view name, Nanoseconds time, Bytes bytes) {
    fmt::format_to(std::back_inserter(text),
                   R"(,{}{{"ph":"C","name":"{}","pid":{},"ts":{:.3f},"args":{{"bytes":{}}}}})", '\n', name, process,
                   microseconds(time), bytes);
  };
  MemorySample last;
  for (const MemorySample& sample : samples) {
    Bytes total = 0;
    for (std::size_t index = 0; index < kCategoryCount; ++index) {
      const Bytes bytes = sample.by_category[index];
      total += bytes;
      if (bytes != last.by_category[index]) append(name_of(static_cast<Category>(index)), sample.time, bytes);
    }
    if (sample.by_category != last.by_category) append("all tensors", sample.time, total);
    if (sample.reserved != last.reserved) append("reserved", sample.time, sample.reserved);
    last = sample;
  }
}

}  // namespace

std::string to_trace(std::span<const TracedRank> ranks) {
  constexpr std::size_t kMostEvents = 2'000'000;
  std::string text = fmt::format(R"({{"format":{},"displayTimeUnit":"ms","traceEvents":[)", kDocumentFormat);
  std::size_t process = 0;
  Count merged = 0;
  for (std::size_t events = 0; process < ranks.size() && events < kMostEvents;) {
    const auto& [name, timeline] = ranks[process++];
    text += fmt::format(R"({}{{"ph":"M","name":"process_name","pid":{},"args":{{"name":{}}}}})",
                        process == 1 ? "\n" : ",\n", process, to_json(name));
    append_spans(text, process, *timeline);
    append_counters(text, process, timeline->memory);
    for (const Span& span : timeline->spans) merged += span.operations - 1;
    events += timeline->spans.size() + 2 * timeline->memory.size();
  }
  return text + fmt::format("\n],\"operations_merged\":{},\"ranks_left_out\":{}}}\n", merged, ranks.size() - process);
}

}  // namespace rankcast
