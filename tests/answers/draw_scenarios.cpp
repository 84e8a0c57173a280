// Prints seeded scenarios, one JSON object a line. RANKCAST_SEEDS says how many.
#include <cstdio>
#include <exception>

#include "support/schema_dice.hpp"
#include "support/seeds.hpp"

int main() try {
  using namespace rankcast;
  for (int seed = 0; seed < testing::seed_count(400); ++seed) {
    testing::SchemaDice dice(seed);
    const Value job = dice.sound_job();
    std::puts(to_json(seed % 3 == 0 ? dice.with_one_change(job) : job).c_str());
  }
} catch (const std::exception& error) {
  std::fputs(error.what(), stderr);
  return 1;
}
