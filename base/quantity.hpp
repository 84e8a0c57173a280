// Numbers as people type them. Each function takes a number or text, and gives nothing for what is not such a quantity.
#pragma once

#include <optional>

#include "base/units.hpp"
#include "base/value.hpp"

namespace rankcast {

/// What k, M, G and T stand for: a context of 8k is 8,192 tokens, and a corpus of 15T is 15e12.
enum class Multiples : std::uint8_t { binary, decimal };

/// "0.5", "1e-4", "15T", "300B", "1,024", "1_000". Always finite.
std::optional<double> to_number(const Value& value, Multiples multiples = Multiples::decimal);
/// The same, if it is whole and fits.
std::optional<Count> to_count(const Value& value, Multiples multiples = Multiples::decimal);
/// "80GB", "1.5 TiB", "512M"; a bare number counts `unit`s. GB means GiB, as it does for memory.
std::optional<Bytes> to_bytes(const Value& value, Bytes unit = 1);
/// true, yes, on, 1 and their opposites, in any letter case.
std::optional<bool> to_flag(const Value& value);

/// For a message: text as it is and anything else as JSON, cut short and without control characters.
std::string shown(const Value& value);

}  // namespace rankcast
