// The bounds of all candidates of a space, from as few traces as will serve.
#pragma once

#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "search/pass_figures.hpp"
#include "search/search.hpp"

namespace rankcast::search {

struct Floor {
  Nanoseconds step_time = 0;
  double fullness = 0;
  bool rough = false;  // tighten() may raise both
};

class Floors {
 public:
  /// All are zero at first.
  Floors(const Space& space, std::size_t threads);

  /// A candidate gets the time of its least recomputation, and the memory of its resident states alone. Those that
  /// `watcher` leaves no time for stay zero.
  void find_rough(const Watcher& watcher);
  /// From each candidate's own trace and schedule. It stops at a rank that is fuller than `most_fullness`.
  void tighten(std::span<const std::size_t> candidates, double most_fullness);

  const Floor& operator[](std::size_t candidate) const { return floors_[candidate]; }

 private:
  /// By job; null where the runtime refuses to trace it.
  std::vector<const PassFigures*> figures_of(std::span<const Scenario> jobs);
  std::vector<Scenario> jobs_of(std::span<const std::size_t> candidates) const;

  const Space& space_;
  std::size_t threads_;
  std::vector<Floor> floors_;
  std::map<std::string, std::unique_ptr<const PassFigures>> traces_;  // by what a trace depends on
};

}  // namespace rankcast::search
