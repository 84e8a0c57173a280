#include "cli/progress.hpp"

#include <cstdio>

#include <fmt/core.h>

#include "report/text/format.hpp"
#include "report/text/style.hpp"

namespace rankcast {

Progress::Progress() : enabled_(is_terminal(stderr)) {}

Progress::~Progress() {
  if (enabled_) std::fputs("\r\x1b[K", stderr);
}

void Progress::update(double share, std::string_view text) {
  constexpr std::size_t kBarWidth = 20;
  constexpr std::size_t kLeadWidth = kBarWidth + 9;
  if (!enabled_) return;
  const std::lock_guard lock(mutex_);
  const auto now = std::chrono::steady_clock::now();
  if (now < next_draw_) return;
  next_draw_ = now + std::chrono::milliseconds(100);
  const std::string bar = text_bar(share, kBarWidth);
  fmt::print(stderr, "\r\x1b[K[{}{}] {:3.0f}% {}", bar, std::string(kBarWidth - display_width(bar), ' '), 100 * share,
             printable(text).substr(0, style_of(stderr).width - kLeadWidth));
}

}  // namespace rankcast
