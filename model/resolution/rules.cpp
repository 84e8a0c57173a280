#include "model/resolution/rules.hpp"

#include <fmt/core.h>

#include "base/error.hpp"
#include "base/quantity.hpp"
#include "model/resolution/fields.hpp"

namespace rankcast {

void Rules::refuse(std::string_view key, std::string problem, std::string remedy) const {
  throw InputError({"", std::string(key), shown(field_values(job_).at(key)), std::move(problem), std::move(remedy)});
}

void Rules::require_divisor(std::string_view key, Count divisor, Count total, const char* what) const {
  if (total % divisor != 0)
    refuse(key, fmt::format("does not divide the {} {}", total, what), fmt::format("Use a divisor of {}", total));
}

}  // namespace rankcast
