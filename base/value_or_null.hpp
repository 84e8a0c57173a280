#pragma once

#include <optional>

#include "base/value.hpp"

namespace rankcast {

template <class Figure>
Value value_or_null(const std::optional<Figure>& figure) {
  return figure ? Value(*figure) : Value();
}

}  // namespace rankcast
