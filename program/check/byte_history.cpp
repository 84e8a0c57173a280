#include "program/check/byte_history.hpp"

#include <algorithm>

#include "program/streams.hpp"

namespace rankcast {

bool ByteHistory::Touch::precedes(const VectorClock& clock) const { return tick <= clock[index_of(site.op->stream)]; }

ByteHistory::Runs::iterator ByteHistory::cut(Bytes at) {
  const auto next = runs_.lower_bound(at);
  if (next == runs_.begin()) return next;
  Run& before = std::prev(next)->second;
  if (before.end <= at) return next;
  const auto tail = runs_.emplace_hint(next, at, before);
  before.end = at;
  return tail;
}

std::optional<ByteHistory::Hazard> ByteHistory::read(ByteRange range, const Site& site, const VectorClock& clock) {
  const Stream stream = site.op->stream;
  const auto last = cut(range.end);
  Bytes covered = range.begin;
  for (auto entry = cut(range.begin); entry != last; ++entry) {
    auto& [begin, run] = *entry;
    if (begin > covered) return Hazard{{covered, begin}};
    if (!run.written.precedes(clock)) return Hazard{{begin, run.end}, run.written.site, true};
    std::erase_if(run.reads, [&](const Touch& touch) { return touch.site.op->stream == stream; });
    run.reads.push_back({site, clock[index_of(stream)]});
    covered = run.end;
  }
  if (covered < range.end) return Hazard{{covered, range.end}};
  return std::nullopt;
}

std::optional<ByteHistory::Hazard> ByteHistory::write(ByteRange range, const Site& site, const VectorClock& clock) {
  const auto last = cut(range.end);
  const auto first = cut(range.begin);
  std::optional<Hazard> hazard;
  for (auto entry = first; entry != last && !hazard; ++entry) {
    const auto& [begin, run] = *entry;
    const auto reader = std::ranges::find_if(run.reads, [&](const Touch& touch) { return !touch.precedes(clock); });
    if (!run.written.precedes(clock)) {
      hazard = {{begin, run.end}, run.written.site, true};
    } else if (reader != run.reads.end()) {
      hazard = {{begin, run.end}, reader->site, false};
    }
  }
  runs_.emplace_hint(runs_.erase(first, last), range.begin, Run{range.end, {site, clock[index_of(site.op->stream)]}});
  return hazard;
}

}  // namespace rankcast
