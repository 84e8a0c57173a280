// The token exchanges of DeepEP and HybridEP. A token crosses the network once for each other NVLink domain that it
// needs, and is passed on there to each rank that needs it. Both legs run at once, and a few multiprocessors move all
// of it, so the slowest of three sets the time:
//
//   multiprocessors  the copies for ranks, at each one's rate, which falls where they also forward
//   NVLink           those copies, less the ones that stay on their GPU
//   network          the copies for domains, less the ones that stay in theirs
//
// 4,096 tokens of 14,336 bytes that each reach 7.3 of 32 ranks and 3.6 of 4 nodes are 429 MB for the multiprocessors,
// 375 MB on NVLink and 159 MB on the network.
#include <algorithm>
#include <cmath>

#include "simulator/cost/formulas.hpp"

namespace rankcast {

Seconds dispatch_seconds(const Machine& machine, const CollectiveWork& work) {
  constexpr double kSharpness = 8;  // limits that are nearly equal hold each other up a little
  const TokenTraffic& tokens = work.tokens;
  const DispatchCurve& curve = tokens.transport == Transport::deepep ? machine.deepep : machine.hybridep;
  const auto domains = static_cast<double>(work.nodes);
  const auto neighbours = static_cast<double>(ceil_div(work.ranks, work.nodes));
  const double for_ranks = work.bytes * tokens.rank_share;

  const double sm_rate = curve.sm_gb_per_s * kGiga * (work.nodes > 1 ? curve.relay_share : 1);
  const double moved = for_ranks * (1 + curve.row_bytes / std::max(tokens.row_bytes, 1.0));
  const double moving = moved / (static_cast<double>(std::max<Count>(tokens.multiprocessors, 1)) * sm_rate);
  // A program may be priced on a machine that could not run it.
  const double link_rate = std::max(machine.gpu_link.gb_per_s, machine.host_link.upload_gb_per_s) * kGiga;
  const double local = for_ranks * (1 - 1 / neighbours) / (link_rate * curve.link_efficiency);
  const double remote =
      work.bytes * tokens.domain_share * (1 - 1 / domains) / (nic_rate(machine, work) * curve.network_efficiency);

  Seconds time{.latency = curve.latency_us * kMicro};
  time.work = std::pow(std::pow(moving, kSharpness) + std::pow(local, kSharpness) + std::pow(remote, kSharpness),
                       1 / kSharpness);
  time.on(Resource::gpu_link) = local;
  time.on(Resource::network) = remote;
  return time;
}

}  // namespace rankcast
