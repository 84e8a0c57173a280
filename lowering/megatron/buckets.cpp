// megatron/core/distributed/param_and_grad_buffer.py, _ParamAndGradBuffer.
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
  const bool has_first_stage = lowering.pipeline.at({lowering.placement.index(GroupRole::pipeline), 0}).embedding;
  if (!lowering.scenario.overlap_comm || !has_first_stage) return std::numeric_limits<Count>::max();
  return std::max<Count>(40'000'000, Count{1'000'000} * lowering.placement.size(GroupRole::data));
}

/// megatron/core/optimizer/layer_wise_optimizer.py, _compute_per_buffer_param_layout: a bucket grows until it has about
/// a largest matrix for every rank.
Count least_bucket_of_matrices(const Lowering& lowering, const std::vector<LocalId>& members, Rank ranks) {
  Count largest = 0;
  for (const auto& [id, count] : matrices_of(lowering.scenario, lowering.graph, members)) {
    largest = std::max(largest, lowering.graph.parameters[id].elements / count);
  }
  return largest * ranks * 9 / 10;
}

/// Deals whole matrices to the ranks, largest first, and returns the elements of the fullest shard, to which the others
/// are padded. That rank's work stands for everyone's, since all wait for it.
Count deal_matrices(const Lowering& lowering, MegatronBucket& bucket, Rank ranks) {
  std::vector<LocalId> members;
  members.reserve(bucket.entries.size());
  for (const FlatEntry& entry : bucket.entries) members.push_back(entry.parameter);
  std::vector<Matrices> all = matrices_of(lowering.scenario, lowering.graph, members);
  const auto size_of_one = [&](const Matrices& each) {
    return ceil_div(lowering.graph.parameters[each.parameter].elements, each.count);
  };
  std::ranges::sort(all, std::greater(),
                    [&](const Matrices& each) { return std::pair(size_of_one(each), each.parameter); });
  std::vector<Count> loads(ranks);
  std::vector<std::vector<Matrices>> dealt(ranks);
  for (const Matrices& each : all) {
    for (Count matrix = 0; matrix < each.count; ++matrix) {
      const auto emptiest = std::ranges::min_element(loads) - loads.begin();
      loads[emptiest] += round_up(size_of_one(each), kTensorAlignment);
      dealt[emptiest].push_back({each.parameter});
    }
  }
  const auto fullest = std::ranges::max_element(loads);
  bucket.owned_matrices = std::move(dealt[fullest - loads.begin()]);
  return *fullest;
}

void allocate_buffer(Lowering& lowering, const std::vector<LocalId>& members, DType dtype,
                     std::vector<MegatronBucket>& buckets) {
  const std::vector<LocalParameter>& parameters = lowering.graph.parameters;
  const LocalParameter& typical = parameters[members.front()];
  const Group replicas = lowering.placement.group(replicas_of(typical.expert));
  const bool distributed = lowering.scenario.zero_stage > 0;
  const Rank owners = distributed ? replicas.size : 1;
  const Count limit = std::max(bucket_limit(lowering), least_bucket_of_matrices(lowering, members, owners));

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
  for (std::size_t index = 0; index < sizes.size() && is_orthogonalised(lowering.scenario, typical); ++index) {
    sizes[index] = std::max(sizes[index], owners * deal_matrices(lowering, buckets[first_bucket + index], owners));
  }
  for (Count& size : sizes) size = round_up(size, distributed ? std::lcm(Count{replicas.size}, kBucketAlignment) : 1);

  ProgramBuilder& builder = lowering.builder;
  const auto experts = builder.for_experts(typical.expert);
  const Count total = std::accumulate(sizes.begin(), sizes.end(), Count{0});
  const DType gradient_dtype = typical.dtype == DType::fp32 ? DType::fp32 : lowering.types.accumulation;
  const Operand weights = builder.allocate("weight buffer", dtype, total, Category::weights);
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

std::vector<bool> quantised_parameters(const ModelGraph& graph, const Program& program) {
  std::vector<bool> quantised(graph.parameters.size());
  for (const ParameterUse& use : graph.weight_uses) {
    if (program.operands[use.operand].dtype == DType::fp8) quantised[use.parameter] = true;
  }
  return quantised;
}

std::vector<MegatronBucket> allocate_megatron_buckets(Lowering& lowering) {
  const std::vector<LocalParameter>& parameters = lowering.graph.parameters;
  const std::vector<bool> quantised = quantised_parameters(lowering.graph, lowering.builder.program());
  std::map<std::tuple<std::int32_t, bool, DType, bool>, std::vector<LocalId>> buffers;
  for (auto id = static_cast<LocalId>(parameters.size()); id-- > 0;) {
    const LocalParameter& parameter = parameters[id];
    if (!parameter.trainable) continue;
    const DType dtype = quantised[id] && lowering.types.fp8_format.parameters ? DType::fp8 : parameter.dtype;
    buffers[{-parameter.chunk, parameter.expert, dtype, is_orthogonalised(lowering.scenario, parameter)}].push_back(id);
  }
  std::vector<MegatronBucket> buckets;
  for (const auto& [kind, members] : buffers) allocate_buffer(lowering, members, std::get<DType>(kind), buckets);
  return buckets;
}

}  // namespace rankcast
