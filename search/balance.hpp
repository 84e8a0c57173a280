// Deals layers to virtual stages so that the ranks of a pipeline, and their stages, take equally long.
#pragma once

#include "search/pass_figures.hpp"

namespace rankcast::search {

/// A value for the key pipeline_layout, with the head and multi-token prediction weighed like the layers. Null unless
/// it clearly shortens the slowest rank or stage of the even layout.
Value balanced_layout(Scenario job, const PassFigures& figures);

}  // namespace rankcast::search
