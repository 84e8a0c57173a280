#pragma once

#include <cstdlib>
#include <string>

namespace rankcast::testing {

/// How many random scenarios a property is tried on: RANKCAST_SEEDS, if that is set.
inline int seed_count(int usual) {
  const char* wanted = std::getenv("RANKCAST_SEEDS");
  return wanted == nullptr ? usual : std::stoi(wanted);
}

}  // namespace rankcast::testing
