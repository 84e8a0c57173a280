// What the workers need of MPI. It is implemented in a module (mpi/module.cpp) that only a job of several ranks loads,
// so a worker also starts on a machine without MPI. Failures throw, with MPI's own words.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>

namespace rankcast {

/// Messages in flight together. Empty ones are left out on both sides.
class MpiMessages {
 public:
  virtual ~MpiMessages() = default;

  /// Ends only once the peer receives, whatever the size, as NCCL's may.
  virtual void send(const void* data, std::int64_t bytes, int to) = 0;
  virtual void receive(void* data, std::int64_t bytes, int from) = 0;
  /// Waits for them all, and leaves the core to others while no peer is ready: MPI's own waits spin.
  virtual void finish() = 0;
};

class MpiCommunicator {
 public:
  virtual ~MpiCommunicator() = default;

  [[nodiscard]] virtual int rank() const = 0;
  [[nodiscard]] virtual int size() const = 0;
  /// "Open MPI v4.1.4"
  [[nodiscard]] virtual std::string library() const = 0;

  /// The members call it, and it blocks until they all have.
  [[nodiscard]] virtual std::unique_ptr<MpiCommunicator> subset(std::span<const int> members) const = 0;
  /// Every rank calls it and gets the ranks of its own machine.
  [[nodiscard]] virtual std::unique_ptr<MpiCommunicator> on_this_machine() const = 0;

  [[nodiscard]] virtual std::unique_ptr<MpiMessages> messages() const = 0;
  [[nodiscard]] virtual double maximum(double value) const = 0;
  [[nodiscard]] virtual double sum(double value) const = 0;
};

/// The module's one symbol. It starts MPI and returns all ranks; deleting them ends MPI.
extern "C" MpiCommunicator* rankcast_start_mpi();

}  // namespace rankcast
