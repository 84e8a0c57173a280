// Settings of a user's job that rankcast recognises and does not model. The job is simulated without them.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/units.hpp"
#include "base/value.hpp"

namespace rankcast {

/// How the real job's memory differs from the simulated job's. Its time may differ in every case.
enum class MemoryEffect : std::uint8_t {
  none,
  small,  // a few per cent, either way
  less,
  less_activations,  // so a job that fails without any activations fails all the same
  more,
  more_activations,  // in every layer, so a small effect under full recomputation
  unknown,
};

struct Unmodelled {
  std::string setting;  // as the user wrote it: "optimizer = adafactor"
  MemoryEffect effect = MemoryEffect::unknown;
  std::string nearest;        // completes "the figures are those": "of AdamW", "without it"
  std::string key;            // the scenario key that replaces it when it is overridden, or empty
  Count most_parameters = 0;  // above 0, all that it adds are at most this many trained parameters
  bool derived = false;       // it follows from the scenario's own keys, and so is not stored with them

  bool operator==(const Unmodelled&) const = default;
};

/// "optimizer = adafactor is not modelled; the figures are those of AdamW"
std::string describe(const Unmodelled& setting);

Value to_value(const std::vector<Unmodelled>& settings);
/// The list that to_value() wrote. Throws InputError, naming `file`.
std::vector<Unmodelled> read_unmodelled(const Value& list, const std::string& file);

}  // namespace rankcast
