// Mirrors megatron/core/transformer/pipeline_parallel_layer_layout.py: parse_str_to_list.
#include "model/layout_string.hpp"

#include <charconv>
#include <utility>

#include <fmt/core.h>

#include "base/error.hpp"
#include "base/quantity.hpp"

namespace rankcast {
namespace {

constexpr std::size_t kLongestLayout = 16'384;  // as typed, and with its repeats written out

class LayoutExpander {
 public:
  explicit LayoutExpander(std::string_view typed) : typed_(typed), text_(typed) {
    if (typed.size() > kLongestLayout) refuse_length();
    // Commas are Megatron's own decoration; launch scripts add the rest to get the string through a shell.
    std::erase_if(text_, [](char letter) { return std::string_view(", \t\r\n\\\"'").find(letter) != kNowhere; });
  }

  std::string expand() {
    std::string symbols;
    while (next_ < text_.size()) repeat_into(symbols, take('(') ? bracket() : symbol());
    return symbols;
  }

 private:
  static constexpr std::size_t kNowhere = std::string_view::npos;

  [[noreturn]] void refuse(std::string problem, std::string remedy) const {
    throw InputError({"", "pipeline_layout", shown(Value(typed_)), std::move(problem), std::move(remedy)});
  }
  [[noreturn]] void refuse_length() const {
    refuse(fmt::format("has more than {} symbols", kLongestLayout), "Give one for each layer and each stage");
  }

  bool take(char letter) {
    const bool found = next_ < text_.size() && text_[next_] == letter;
    if (found) ++next_;
    return found;
  }

  std::string symbol() {
    for (const char letter : std::string_view("EtmL|")) {
      if (take(letter)) return {letter};
    }
    refuse("is neither a list of layer counts nor Megatron's string",
           "Write E, t, m and L with | between stages, and repeat with t*3 or (tt|)*7, without nesting");
  }

  std::string bracket() {
    std::string symbols;
    while (!take(')')) repeat_into(symbols, symbol());
    return symbols;
  }

  void repeat_into(std::string& symbols, const std::string& part) {
    std::size_t repeats = 1;
    if (take('*')) {
      const auto [end, error] = std::from_chars(text_.data() + next_, text_.data() + text_.size(), repeats);
      if (error == std::errc::invalid_argument) refuse("has a * without a count", "Write it as in t*3");
      if (error != std::errc() || repeats > kLongestLayout) refuse_length();
      next_ = static_cast<std::size_t>(end - text_.data());
    }
    if (symbols.size() + repeats * part.size() > kLongestLayout) refuse_length();
    for (; repeats > 0; --repeats) symbols += part;
  }

  std::string_view typed_;
  std::string text_;
  std::size_t next_ = 0;
};

}  // namespace

std::string expand_layout_string(std::string_view text) { return LayoutExpander(text).expand(); }

}  // namespace rankcast
