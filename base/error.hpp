#pragma once

#include <stdexcept>
#include <string>

namespace rankcast {

/// Input that is wrong or not supported (exit status 2). Any other exception is a failure at run time.
class InputError : public std::runtime_error {
 public:
  struct Details {
    std::string file;  // empty for a flag or an argument
    std::string key;
    std::string value;
    std::string problem;
    std::string remedy;
  };

  explicit InputError(Details details);
  [[nodiscard]] const Details& details() const { return details_; }

 private:
  Details details_;
};

}  // namespace rankcast
