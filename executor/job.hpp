// This process's place among the ranks of a job, and the small messages that set the job up and collect its results.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "program/group.hpp"

namespace rankcast {

class MpiCommunicator;

/// Joins the MPI job that started this process. Alone, it is rank 0 of 1 and never touches MPI. All calls block.
class Job {
 public:
  /// Throws InputError if MPI does not find the ranks that the launcher has started.
  explicit Job(const std::string& mpi_module = {});
  Job(const Job&) = delete;
  Job& operator=(const Job&) = delete;
  ~Job();

  [[nodiscard]] Rank rank() const { return rank_; }
  [[nodiscard]] Rank size() const { return size_; }
  /// Among the ranks of this machine.
  [[nodiscard]] Rank local_rank() const { return local_rank_; }
  [[nodiscard]] Rank local_size() const { return local_size_; }
  [[nodiscard]] Group world() const { return {GroupRole::world, 0, 1, size_}; }
  /// All ranks; null for a rank that is alone.
  [[nodiscard]] const MpiCommunicator* mpi() const { return all_.get(); }

  /// Every member calls it and gets the bytes of the group's first member, such as NCCL's unique id.
  std::string share(const Group& group, std::string bytes);
  /// Every rank calls it; rank 0 gets all messages in order, the others nothing.
  std::vector<std::string> gather(std::string bytes);
  /// Every rank calls it and gets the largest value, so that all take the same decision.
  double maximum(double value);
  /// Every rank calls it and gets the sum over the ranks of its own machine.
  double sum_on_machine(double value);
  void barrier() { maximum(0); }

 private:
  Rank rank_ = 0, size_ = 1, local_rank_ = 0, local_size_ = 1;
  std::unique_ptr<MpiCommunicator> all_, machine_;
};

}  // namespace rankcast
