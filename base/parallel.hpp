#pragma once

#include <cstddef>
#include <functional>

namespace rankcast {

/// Calls `work` once for each index below `count`, in rising order over `threads` threads (0: one for each core).
/// The first exception ends the rest and is thrown again.
void for_each_index(std::size_t count, std::size_t threads, const std::function<void(std::size_t)>& work);

}  // namespace rankcast
