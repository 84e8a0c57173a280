// The bounds of all candidates of a space, from as few traces as will serve.
#pragma once

#include <memory>
#include <vector>

#include "search/pass_figures.hpp"
#include "search/search.hpp"

namespace rankcast::search {

struct Floor {
  Nanoseconds step_time = 0;
  double fullness = 0;
  std::shared_ptr<const PassFigures> unscheduled;  // set where scheduled_step_bound() may raise `step_time`
};

/// By candidate. Those that `watcher` left no time for are zero.
std::vector<Floor> floors_of(const Space& space, double headroom, std::size_t threads, const Watcher& watcher);

}  // namespace rankcast::search
