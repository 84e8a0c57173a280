#include "executor/cpu/thread_streams.hpp"

#include <chrono>
#include <condition_variable>
#include <utility>

#include "program/streams.hpp"

namespace rankcast {
namespace {

struct ThreadEvent : StreamPoint {
  enum class State : std::uint8_t { pending, reached, skipped };

  std::atomic<State> state = State::pending;
  std::chrono::steady_clock::time_point time;
  std::mutex mutex;
  std::condition_variable changed;

  void settle(State outcome) {
    time = std::chrono::steady_clock::now();
    {
      const std::lock_guard lock(mutex);
      state = outcome;
    }
    changed.notify_all();
  }

  State await(Nanoseconds patience) {
    const auto settled = [this] { return state != State::pending; };
    if (patience == 0 || settled()) return state;
    std::unique_lock lock(mutex);
    if (patience == kForever) {
      changed.wait(lock, settled);
    } else {
      changed.wait_for(lock, std::chrono::nanoseconds(patience), settled);
    }
    return state;
  }
};

ThreadEvent& thread_event(const Event& event) { return static_cast<ThreadEvent&>(*event); }

}  // namespace

TaskThread& ThreadStreams::thread_of(Stream stream) {
  std::unique_ptr<TaskThread>& thread = threads_[index_of(stream)];
  if (!thread) thread = std::make_unique<TaskThread>();
  return *thread;
}

void ThreadStreams::note_failure(Stream stream, const char* message) {
  std::call_once(first_failure_, [&] { failure_.emplace(stream, message); });
  failed_ = true;
}

void ThreadStreams::run(Stream stream, std::function<void()> work) {
  if (stream == Stream::host) return work();
  thread_of(stream).post([this, stream, queued = std::move(work)] {
    try {
      if (!failed_) queued();
    } catch (const std::exception& error) {
      note_failure(stream, error.what());
    }
  });
}

Event ThreadStreams::record(Stream stream) {
  auto event = std::make_shared<ThreadEvent>();
  if (threads_[index_of(stream)]) {
    thread_of(stream).post(
        [this, event] { event->settle(failed_ ? ThreadEvent::State::skipped : ThreadEvent::State::reached); });
  } else {
    event->settle(ThreadEvent::State::reached);
  }
  return event;
}

void ThreadStreams::wait(Stream stream, const Event& event) {
  if (thread_event(event).state == ThreadEvent::State::reached) return;
  thread_of(stream).post([event] { thread_event(event).await(kForever); });
}

bool ThreadStreams::reached(const Event& event, Nanoseconds patience) {
  if (thread_event(event).await(patience) == ThreadEvent::State::reached) return true;
  if (failed_) throw StreamError(*failure_);
  return false;
}

Nanoseconds ThreadStreams::elapsed(const Event& from, const Event& to) {
  return std::chrono::nanoseconds(thread_event(to).time - thread_event(from).time).count();
}

}  // namespace rankcast
