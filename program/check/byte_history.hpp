// Who last wrote and read each byte of one buffer, to find reads of unwritten bytes and races.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <vector>

#include "program/check/site.hpp"

namespace rankcast {

/// For each stream, how many of its operations are known to have ended.
using VectorClock = std::array<std::int64_t, kStreamCount>;

struct ByteRange {
  Bytes begin = 0, end = 0;
};

class ByteHistory {
 public:
  struct Hazard {
    ByteRange bytes;
    std::optional<Site> rival;  // absent: the bytes were never written
    bool rival_writes = false;
  };

  /// `clock` is that of the site's stream and already counts the site.
  std::optional<Hazard> read(ByteRange range, const Site& site, const VectorClock& clock);
  std::optional<Hazard> write(ByteRange range, const Site& site, const VectorClock& clock);

 private:
  struct Touch {
    Site site;
    std::int64_t tick = 0;

    [[nodiscard]] bool precedes(const VectorClock& clock) const;
  };
  struct Run {
    Bytes end = 0;
    Touch written;
    std::vector<Touch> reads;  // since then; the latest of each stream
  };
  using Runs = std::map<Bytes, Run>;

  /// The first run that begins at or after `at`, once no run straddles it.
  Runs::iterator cut(Bytes at);

  Runs runs_;  // of written bytes, by where they begin
};

}  // namespace rankcast
