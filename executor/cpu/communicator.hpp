// The collectives of one group, over MPI's point-to-point messages.
//
// MPI's own reductions know no bf16, take temporary memory as large as the message, and need a spinning thread to
// advance. Here every member exchanges with every other in one round, and sums in fp32 and in rank order, a bounded
// piece at a time. So all members get the same bits.
#pragma once

#include <cstddef>
#include <memory>
#include <vector>

#include "executor/backend.hpp"
#include "executor/mpi.hpp"

namespace rankcast {

class Communicator {
 public:
  /// Blocks until every member has made its own. A group of one needs no `world`.
  Communicator(const Group& group, Rank rank, const MpiCommunicator* world);

  /// Blocks; one at a time.
  void run(const Exchange& exchange);

 private:
  /// A tensor for each member.
  using Parts = std::vector<Tensor>;

  [[nodiscard]] Parts split(const Tensor& whole, const std::vector<Count>& sizes = {}) const;
  [[nodiscard]] Parts only_for(Rank member, const Tensor& tensor) const;
  void swap_parts(const Parts& outgoing, const Parts& incoming) const;
  void reduce_parts(const Parts& outgoing, const Tensor& result, bool maximum);
  void all_reduce(const Exchange& exchange);

  Rank size_, index_;
  std::unique_ptr<MpiCommunicator> members_;  // null in a group of one
  std::vector<std::byte> scratch_;
};

}  // namespace rankcast
