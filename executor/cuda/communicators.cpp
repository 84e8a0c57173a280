#include "executor/cuda/communicators.hpp"

#include <cstring>
#include <numeric>
#include <stdexcept>

#include <fmt/core.h>

#include "executor/job.hpp"

namespace rankcast::cuda {
namespace {

ncclDataType_t nccl_type(DType dtype) {
  if (dtype == DType::fp32) return ncclFloat32;
  if (dtype == DType::bf16) return ncclBfloat16;
  if (dtype == DType::int32) return ncclInt32;
  if (dtype == DType::uint8) return ncclUint8;
  throw std::invalid_argument(fmt::format("the executor has no collectives of {}", name_of(dtype)));
}

/// NCCL takes one count, so it cannot notice an operand of the wrong size.
void require_matching_sizes(const Exchange& exchange, Rank me) {
  const Count members = exchange.group.size, in = exchange.input.elements, out = exchange.output.elements;
  bool fits = in == out;
  if (exchange.kind == CollectiveKind::all_gather) fits = out == in * members;
  if (exchange.kind == CollectiveKind::reduce_scatter) fits = in == out * members;
  if (exchange.kind == CollectiveKind::reduce && me != exchange.root) return;
  if (exchange.kind == CollectiveKind::all_to_all) {
    const auto total = [](const std::vector<Count>& counts) { return std::reduce(counts.begin(), counts.end()); };
    fits = exchange.sent.empty() ? fits && in % members == 0
                                 : total(exchange.sent) <= in && total(exchange.received) <= out;
  }
  if (fits && exchange.input.dtype == exchange.output.dtype) return;
  throw std::invalid_argument(fmt::format("{} among {} ranks cannot turn {} {} elements into {} {}",
                                          name_of(exchange.kind), members, in, name_of(exchange.input.dtype), out,
                                          name_of(exchange.output.dtype)));
}

struct Channel {
  ncclComm_t communicator;
  cudaStream_t stream;

  void send(const Tensor& tensor, Rank to) const {
    if (tensor.elements == 0) return;
    RANKCAST_CHECK(ncclSend(tensor.data, tensor.elements, nccl_type(tensor.dtype), to, communicator, stream));
  }
  void receive(const Tensor& tensor, Rank from) const {
    if (tensor.elements == 0) return;
    RANKCAST_CHECK(ncclRecv(tensor.data, tensor.elements, nccl_type(tensor.dtype), from, communicator, stream));
  }
};

void all_to_all(const Exchange& exchange, const Channel& channel) {
  const Count even = exchange.input.elements / exchange.group.size;
  Count sent = 0, received = 0;
  RANKCAST_CHECK(ncclGroupStart());
  for (Rank peer = 0; peer < exchange.group.size; ++peer) {
    const Tensor out = exchange.input.slice(sent, exchange.sent.empty() ? even : exchange.sent[peer]);
    const Tensor in = exchange.output.slice(received, exchange.sent.empty() ? even : exchange.received[peer]);
    channel.send(out, peer);
    channel.receive(in, peer);
    sent += out.elements;
    received += in.elements;
  }
  RANKCAST_CHECK(ncclGroupEnd());
}

void shift(const Exchange& exchange, const Channel& channel, Rank me) {
  const Rank members = exchange.group.size;
  RANKCAST_CHECK(ncclGroupStart());
  channel.send(exchange.input, (me + 1) % members);
  channel.receive(exchange.output, (me + members - 1) % members);
  RANKCAST_CHECK(ncclGroupEnd());
}

}  // namespace

ncclComm_t Communicators::find(const Group& group) const {
  for (const auto& [joined, communicator] : joined_) {
    if (joined == group) return communicator.get();
  }
  return nullptr;
}

void Communicators::connect(const Group& group) {
  if (find(group) != nullptr) return;
  const Rank me = group.index_of(job_.rank());
  ncclUniqueId id{};
  if (const ncclResult_t status = me == 0 ? ncclGetUniqueId(&id) : ncclSuccess; status != ncclSuccess) {
    throw std::runtime_error(fmt::format(
        "NCCL cannot start ({}; {}). It needs a network interface that is up, for which `ip link set lo up` is enough; "
        "see also NCCL_SOCKET_IFNAME",
        ncclGetErrorString(status), ncclGetLastError(nullptr)));
  }
  std::memcpy(id.internal, job_.share(group, {id.internal, sizeof id.internal}).data(), sizeof id.internal);
  ncclComm_t communicator = nullptr;
  RANKCAST_CHECK(ncclCommInitRank(&communicator, group.size, id, me));
  joined_.emplace_back(group, communicator);
}

void Communicators::exchange(const Exchange& exchange, cudaStream_t stream) const {
  ncclComm_t comm = find(exchange.group);
  if (comm == nullptr) throw std::logic_error("a collective in a group that was never connected");
  const Rank me = exchange.group.index_of(job_.rank());
  require_matching_sizes(exchange, me);
  const Tensor &in = exchange.input, &out = exchange.output;
  const ncclDataType_t type = nccl_type(in.dtype);
  const ncclRedOp_t op = exchange.maximum ? ncclMax : ncclSum;
  const Channel channel{comm, stream};
  switch (exchange.kind) {
    case CollectiveKind::all_reduce:
      return RANKCAST_CHECK(ncclAllReduce(in.data, out.data, in.elements, type, op, comm, stream));
    case CollectiveKind::all_gather:
      return RANKCAST_CHECK(ncclAllGather(in.data, out.data, in.elements, type, comm, stream));
    case CollectiveKind::reduce_scatter:
      return RANKCAST_CHECK(ncclReduceScatter(in.data, out.data, out.elements, type, op, comm, stream));
    case CollectiveKind::reduce:
      return RANKCAST_CHECK(ncclReduce(in.data, out.data, in.elements, type, op, exchange.root, comm, stream));
    case CollectiveKind::broadcast:
      return RANKCAST_CHECK(ncclBroadcast(in.data, out.data, in.elements, type, exchange.root, comm, stream));
    case CollectiveKind::all_to_all:
      return all_to_all(exchange, channel);
    case CollectiveKind::shift:
      return shift(exchange, channel, me);
    case CollectiveKind::send:
      return channel.send(in, 1);
    case CollectiveKind::receive:
      return channel.receive(out, 0);
  }
}

void Communicators::check_health() const {
  for (const auto& [group, communicator] : joined_) {
    ncclResult_t state = ncclSuccess;
    RANKCAST_CHECK(ncclCommGetAsyncError(communicator.get(), &state));
    check(state, {"an earlier collective, noticed", __FILE__, __LINE__});
  }
}

}  // namespace rankcast::cuda
