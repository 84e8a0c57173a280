// Two functions whose symbols got a new version after glibc 2.34 and GCC 11, in terms of older ones. bundle.cmake has
// the linker call these instead, and scripts/bundle names any other such symbol.
#include <cmath>
#include <condition_variable>
#include <mutex>

#include <pthread.h>

#pragma GCC visibility push(hidden)

extern "C" double __wrap_hypot(double x, double y) { return static_cast<double>(hypotl(x, y)); }

/// std::condition_variable::wait
extern "C" void __wrap__ZNSt18condition_variable4waitERSt11unique_lockISt5mutexE(std::condition_variable* self,
                                                                                 std::unique_lock<std::mutex>& lock) {
  pthread_cond_wait(self->native_handle(), lock.mutex()->native_handle());
}

#pragma GCC visibility pop
