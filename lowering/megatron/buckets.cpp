#include "lowering/megatron/buckets.hpp"

#include <algorithm>
#include <limits>
#include <map>
#include <numeric>
#include <tuple>

namespace rankcast {
namespace {

constexpr Count kTensorAlignment = 64;
constexpr Count kBucketAlignment = 128;

Count bucket_limit(const Lowering& lowering) {
  // Later stages reduce while the first still computes, so only the first gains from buckets.
  if (!lowering.scenario.overlap_comm || lowering.placement.index(GroupRole::pipeline) > 0) {
    return std::numeric_limits<Count>::max();
  }
  return std::max<Count>(40'000'000, Count{1'000'000} * lowering.placement.size(GroupRole::data));
}

void allocate_buffer(Lowering& lowering, const std::vector<LocalId>& members, std::vector<MegatronBucket>& buckets) {
  const std::vector<LocalParameter>& parameters = lowering.graph.parameters;
  const LocalParameter& typical = parameters[members.front()];
  const Group replicas = lowering.placement.group(replicas_of(typical.expert));
  const bool distributed = lowering.scenario.zero_stage > 0;
  const Count limit = bucket_limit(lowering);

  const std::size_t first_bucket = buckets.size();
  std::vector<Count> sizes;
  for (const LocalId id : members) {
    if (sizes.empty() || sizes.back() >= limit) {
      buckets.push_back({typical.chunk, lowering.builder.group(replicas)});
      sizes.push_back(0);
    }
    const Count offset = round_up(sizes.back(), distributed ? kTensorAlignment : 1);
    buckets.back().entries.push_back({id, offset});
    sizes.back() = offset + parameters[id].elements;
  }
  for (Count& size : sizes) size = round_up(size, distributed ? std::lcm(Count{replicas.size}, kBucketAlignment) : 1);

  ProgramBuilder& builder = lowering.builder;
  const Count total = std::accumulate(sizes.begin(), sizes.end(), Count{0});
  const DType gradient_dtype = typical.dtype == DType::fp32 ? DType::fp32 : lowering.scenario.grad_dtype;
  const Operand weights = builder.allocate("weight buffer", typical.dtype, total, Category::weights);
  const Operand gradients = builder.allocate("gradient buffer", gradient_dtype, total, Category::gradients);
  builder.fill(weights);
  builder.fill(gradients);
  Count offset = 0;
  for (std::size_t index = 0; index < sizes.size(); offset += sizes[index++]) {
    MegatronBucket& bucket = buckets[first_bucket + index];
    bucket.weights = weights.slice(offset, sizes[index]);
    bucket.gradients = gradients.slice(offset, sizes[index]);
    bucket.owned_elements = distributed ? sizes[index] / replicas.size : sizes[index];
    bucket.owned_first = distributed ? bucket.owned_elements * replicas.index_of(lowering.placement.rank()) : 0;
  }
}

}  // namespace

std::vector<MegatronBucket> allocate_megatron_buckets(Lowering& lowering) {
  const std::vector<LocalParameter>& parameters = lowering.graph.parameters;
  std::map<std::tuple<std::int32_t, bool, DType>, std::vector<LocalId>> buffers;
  for (auto id = static_cast<LocalId>(parameters.size()); id-- > 0;) {
    const LocalParameter& parameter = parameters[id];
    if (parameter.trainable) buffers[{-parameter.chunk, parameter.expert, parameter.dtype}].push_back(id);
  }
  std::vector<MegatronBucket> buckets;
  for (const auto& [kind, members] : buffers) allocate_buffer(lowering, members, buckets);
  return buckets;
}

}  // namespace rankcast
