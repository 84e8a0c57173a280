#include "executor/in_flight.hpp"

#include <algorithm>
#include <utility>

#include "program/streams.hpp"

namespace rankcast {
namespace {

/// The host stops at this many unfinished operations on a stream, and goes on at half as many.
constexpr std::size_t kLongestQueue = 128;
constexpr Nanoseconds kReportInterval = 50'000'000;

}  // namespace

InFlight::InFlight(const Program& program, Backend& backend, ActivityReport report)
    : program_(program), backend_(backend), report_(std::move(report)) {}

Ticket InFlight::add(const Op& op, Event end) {
  std::deque<Entry>& queue = queues_[index_of(op.stream)];
  progressed_ = progressed_ || queue.empty();
  queue.push_back({++last_ticket_, &op, std::move(end)});
  if (is_send(op)) ++sends_[index_of(op.stream)];
  if (queue.size() >= kLongestQueue && safe_to_await(op.stream)) await(op.stream, queue[queue.size() / 2].ticket);
  return last_ticket_;
}

bool InFlight::is_send(const Op& op) const {
  return op.kind == OpKind::collective && program_.collectives[op.subject].kind == CollectiveKind::send;
}

void InFlight::poll() {
  for (std::size_t stream = 0; stream < kStreamCount; ++stream) poll(stream);
}

void InFlight::poll(std::size_t stream) {
  std::deque<Entry>& queue = queues_[stream];
  for (; !queue.empty() && backend_.reached(queue.front().end, 0); queue.pop_front()) {
    if (is_send(*queue.front().op)) --sends_[stream];
    progressed_ = true;
  }
}

bool InFlight::finished(Stream stream, Ticket ticket) const {
  const std::deque<Entry>& queue = queues_[index_of(stream)];
  return queue.empty() || queue.front().ticket > ticket;
}

void InFlight::await(const Event& event) {
  for (Nanoseconds patience = 0; !backend_.reached(event, patience); patience = kReportInterval) {
    poll();
    report_oldest();
  }
  poll();
}

void InFlight::await(Stream stream, Ticket ticket) {
  if (finished(stream, ticket)) return;
  const auto entry = std::ranges::lower_bound(queues_[index_of(stream)], ticket, {}, &Entry::ticket);
  await(Event(entry->end));  // a copy, since polling drops the entry
}

/// Everything that the oldest operation depends on is older still, so that one is really running.
void InFlight::report_oldest() {
  if (!report_ || !std::exchange(progressed_, false)) return;
  const Entry* oldest = nullptr;
  for (const std::deque<Entry>& queue : queues_) {
    if (!queue.empty() && (oldest == nullptr || queue.front().ticket < oldest->ticket)) oldest = &queue.front();
  }
  if (oldest != nullptr) report_(describe_op(program_, *oldest->op), oldest->op->kind == OpKind::collective);
}

const Op* InFlight::failed_operation(Stream stream) {
  const std::deque<Entry>& queue = queues_[index_of(stream)];
  try {
    poll(index_of(stream));
  } catch (const StreamError&) {
    // Polling has stopped at the operation that failed.
    return queue.front().op;
  }
  return queue.empty() ? nullptr : queue.front().op;
}

}  // namespace rankcast
