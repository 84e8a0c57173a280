#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <fmt/core.h>

namespace rankcast {

/// Lines of a script. A user's text goes only into comments, and there as JSON, which has no line breaks.
class ScriptLines {
 public:
  void add(std::string line) { lines_.push_back(std::move(line)); }
  void add_if(bool wanted, std::string line) {
    if (wanted) add(std::move(line));
  }
  template <class Figure>
  void set(std::string_view name, const Figure& figure) {
    add(fmt::format("{} {}", name, figure));
  }

  [[nodiscard]] std::string each_after(std::string_view lead) const {
    std::string text;
    for (const std::string& line : lines_) text += fmt::format("{}{}", lead, line);
    return text;
  }

 private:
  std::vector<std::string> lines_;
};

}  // namespace rankcast
