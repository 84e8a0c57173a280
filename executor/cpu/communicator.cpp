#include "executor/cpu/communicator.hpp"

#include <algorithm>
#include <cstring>
#include <stdexcept>

#include "executor/cpu/reduction.hpp"

namespace rankcast {
namespace {

/// Small enough to stay in a core's cache between arriving and being summed.
constexpr Bytes kReductionScratchBytes = kMiB;
/// Up to here an all-reduce sends the whole tensor to everyone, and saves a round.
constexpr Bytes kOneRoundBytes = 32 * kKiB;

}  // namespace

Communicator::Communicator(const Group& group, Rank rank, const MpiCommunicator* world)
    : size_(group.size), index_(group.index_of(rank)) {
  if (size_ == 1) return;
  if (world == nullptr) throw std::logic_error("a group of several ranks in a job of one");
  std::vector<int> members(size_);
  for (Rank index = 0; index < size_; ++index) members[index] = group.member(index);
  members_ = world->subset(members);
}

void Communicator::swap_parts(const Parts& outgoing, const Parts& incoming) const {
  const Tensor& own = outgoing[index_];
  if (own.bytes() != incoming[index_].bytes()) throw std::logic_error("its input and output do not match in size");
  const auto keep_own = [&] {
    if (own.elements > 0 && own.data != incoming[index_].data)
      std::memmove(incoming[index_].data, own.data, own.bytes());
  };
  if (size_ == 1) return keep_own();
  const auto messages = members_->messages();
  for (Rank distance = 1; distance < size_; ++distance) {
    const Rank peer = (index_ + distance) % size_;
    messages->send(outgoing[peer].data, outgoing[peer].bytes(), peer);
  }
  keep_own();
  for (Rank distance = 1; distance < size_; ++distance) {
    const Rank peer = (index_ + size_ - distance) % size_;
    messages->receive(incoming[peer].data, incoming[peer].bytes(), peer);
  }
  messages->finish();
}

void Communicator::reduce_parts(const Parts& outgoing, const Tensor& result, bool maximum) {
  if (size_ == 1) return swap_parts(outgoing, {result});
  const Tensor& own = outgoing[index_];
  const Count piece = std::max(kOneRoundBytes, kReductionScratchBytes / size_) / size_of(own.dtype);
  const auto piece_of = [piece](const Tensor& tensor, Count first) {
    return tensor.slice(first, std::min(piece, tensor.elements - first));
  };
  // All pieces are offered at once, so each peer takes them at its own pace.
  const auto offered = members_->messages();
  for (Rank peer = 0; peer < size_; ++peer) {
    for (Count first = 0; peer != index_ && first < outgoing[peer].elements; first += piece) {
      const Tensor part = piece_of(outgoing[peer], first);
      offered->send(part.data, part.bytes(), peer);
    }
  }
  scratch_.resize(std::max<Bytes>(std::ssize(scratch_), size_ * std::min(piece, own.elements) * size_of(own.dtype)));
  Parts terms(size_);
  for (Count first = 0; first < own.elements; first += piece) {
    const Tensor mine = piece_of(own, first);
    const auto wanted = members_->messages();
    for (Rank peer = 0; peer < size_; ++peer) {
      terms[peer] = peer == index_ ? mine : Tensor{scratch_.data() + peer * mine.bytes(), own.dtype, mine.elements};
      if (peer != index_) wanted->receive(terms[peer].data, mine.bytes(), peer);
    }
    wanted->finish();
    reduce_terms(terms, piece_of(result, first), maximum);
  }
  offered->finish();
}

Communicator::Parts Communicator::split(const Tensor& whole, const std::vector<Count>& sizes) const {
  Parts parts;
  Count first = 0;
  for (Rank member = 0; member < size_; ++member) {
    const Count elements = sizes.empty() ? whole.elements * (member + 1) / size_ - first : sizes[member];
    if (first + elements > whole.elements) throw std::logic_error("its counts exceed its tensor");
    parts.push_back(whole.slice(first, elements));
    first += elements;
  }
  return parts;
}

Communicator::Parts Communicator::only_for(Rank member, const Tensor& tensor) const {
  Parts parts(size_, tensor.slice(0, 0));
  parts[member] = tensor;
  return parts;
}

void Communicator::all_reduce(const Exchange& exchange) {
  const Tensor& input = exchange.input;
  if (input.bytes() > kOneRoundBytes) {
    const Parts results = split(exchange.output);
    reduce_parts(split(input), results[index_], exchange.maximum);
    return swap_parts(Parts(size_, results[index_]), results);
  }
  scratch_.resize(std::max<Bytes>(std::ssize(scratch_), size_ * input.bytes()));
  const Parts terms = split({scratch_.data(), input.dtype, size_ * input.elements});
  swap_parts(Parts(size_, input), terms);
  reduce_terms(terms, exchange.output, exchange.maximum);
}

void Communicator::run(const Exchange& exchange) {
  const Tensor& input = exchange.input;
  const Tensor& output = exchange.output;
  const Parts nothing(size_, input.slice(0, 0));
  switch (exchange.kind) {
    case CollectiveKind::all_reduce:
      return all_reduce(exchange);
    case CollectiveKind::all_gather:
      return swap_parts(Parts(size_, input), split(output));
    case CollectiveKind::reduce_scatter:
      if (input.elements != output.elements * size_)
        throw std::logic_error("its input and output do not match in size");
      return reduce_parts(split(input), output, exchange.maximum);
    case CollectiveKind::all_to_all:
      return swap_parts(split(input, exchange.sent), split(output, exchange.received));
    case CollectiveKind::reduce:
      return reduce_parts(only_for(exchange.root, input), output, exchange.maximum);
    case CollectiveKind::broadcast:
      return swap_parts(index_ == exchange.root ? Parts(size_, input) : nothing, only_for(exchange.root, output));
    case CollectiveKind::send:
      return swap_parts(only_for(1, input), nothing);
    case CollectiveKind::receive:
      return swap_parts(nothing, only_for(0, output));
    case CollectiveKind::shift:
      return swap_parts(only_for((index_ + 1) % size_, input), only_for((index_ + size_ - 1) % size_, output));
  }
}

}  // namespace rankcast
