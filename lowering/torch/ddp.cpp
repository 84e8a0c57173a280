// DistributedDataParallel under the transformers Trainer: whole weights, gradients and optimizer state on every rank.
// In the last micro-batch, gradients are copied into buckets whose all-reduces overlap the rest of backward
// (torch/csrc/distributed/c10d/reducer.cpp: mark_variable_ready, rebuild_buckets, finalize_backward).
#include <algorithm>
#include <vector>

#include "lowering/policies.hpp"
#include "lowering/trained_shard.hpp"
#include "lowering/whole_gradients.hpp"

namespace rankcast {
namespace {

constexpr Bytes kFirstDdpBucket = kMiB;
constexpr Bytes kDdpBucket = 25 * kMiB;

struct DdpBucket {
  std::int32_t chunk = 0;
  GroupRole replicas = GroupRole::data;
  DType dtype = DType::fp32;
  Count elements = 0;
  std::vector<FlatEntry> entries;
  Operand buffer;
};

class Ddp {
 public:
  explicit Ddp(Lowering& lowering)
      : lowering_(lowering),
        builder_(lowering.builder),
        parameters_(lowering.graph.parameters),
        gradients_(lowering),
        bucket_of_(parameters_.size(), kNone) {}

  [[nodiscard]] Operand weight(LocalId parameter) const { return weights_[parameter]; }
  static int variant(const MicroStep& pass) { return variant_by_place(pass); }

  void load() {
    const Operand checkpoint = hold_on_host(lowering_, "model as loaded", weight_bytes(lowering_.graph), false);
    for (const LocalParameter& parameter : parameters_) {
      const auto module = builder_.within(parameter.module);
      weights_.push_back(builder_.allocate("weight", parameter.dtype, parameter.elements, Category::weights));
      builder_.launch(parameter.init, {out(weights_.back())});
    }
    builder_.release(checkpoint);
  }

  void start() {
    for (LocalId id = 0; id < std::ssize(parameters_); ++id) {
      const LocalParameter& parameter = parameters_[id];
      if (!parameter.trainable) continue;
      const auto module = builder_.within(parameter.module);
      shards_.push_back({.state = declare_optimized(lowering_, weights_[id], id),
                         .gradient = gradients_.of(id),
                         .fragments = {{id, 0, 0, parameter.elements}},
                         .copies = lowering_.placement.size(replicas_of(parameter.expert))});
      publish_weights(lowering_, shards_.back());
    }
    // DDP rebuilds its buckets in the order in which gradients arrived.
    for (const Chunk& chunk : lowering_.graph.chunks) {
      for (const HookPoint& point : chunk.backward.hook_points) {
        if (point.kind == HookPoint::Kind::gradient_ready) assign_bucket(point.parameter);
      }
    }
    for (DdpBucket& bucket : buckets_) {
      bucket.buffer = builder_.allocate("DDP bucket", bucket.dtype, bucket.elements, Category::buckets);
    }
  }

  void begin(const MicroStep& /*pass*/) {}

  void at(const HookPoint& point, const MicroStep& pass) {
    if (point.kind != HookPoint::Kind::gradient_ready) return;
    gradients_.receive(point, pass.first);
    if (!pass.last || bucket_of_[point.parameter] == kNone) return;
    const DdpBucket& bucket = buckets_[bucket_of_[point.parameter]];
    const FlatEntry& entry = *std::ranges::find(bucket.entries, point.parameter, &FlatEntry::parameter);
    builder_.copy(gradients_.of(point.parameter), place_in(bucket, entry), lowering_.averaging());
    if (&entry != &bucket.entries.back()) return;
    builder_.wait_stream(Stream::reduce, Stream::compute);
    const auto stream = builder_.on(Stream::reduce);
    builder_.all_reduce(lowering_.group(bucket.replicas), bucket.buffer);
  }

  void end(const MicroStep& pass) {
    if (pass.direction == Direction::forward || !pass.last) return;
    builder_.wait_stream(Stream::compute, Stream::reduce);
    for (const DdpBucket& bucket : buckets_) {
      if (bucket.chunk != pass.chunk) continue;
      for (const FlatEntry& entry : bucket.entries)
        builder_.copy(place_in(bucket, entry), gradients_.of(entry.parameter));
    }
  }

  void step(bool first_step) {
    for (const TrainedShard& shard : shards_) {
      sum_partial_gradient(lowering_, parameters_[shard.fragments.front().parameter], shard.gradient);
    }
    clip_and_update(lowering_, shards_, first_step);
    for (const TrainedShard& shard : shards_) builder_.release(shard.gradient);
  }

  void save() {
    Bytes trained = 0;
    for (const TrainedShard& shard : shards_) trained += shard.state.weights.bytes().scale;
    builder_.release(hold_on_host(lowering_, "checkpoint", trained, true));
  }

 private:
  [[nodiscard]] Operand place_in(const DdpBucket& bucket, const FlatEntry& entry) const {
    return bucket.buffer.slice(entry.offset, parameters_[entry.parameter].elements);
  }

  void assign_bucket(LocalId id) {
    if (lowering_.placement.size(GroupRole::data) == 1) return;
    const LocalParameter& parameter = parameters_[id];
    const Bytes limit = buckets_.size() == 1 ? kFirstDdpBucket : kDdpBucket;
    const auto takes_it = [&](const DdpBucket& bucket) {
      return bucket.chunk == parameter.chunk && bucket.replicas == replicas_of(parameter.expert) &&
             bucket.dtype == parameter.dtype && bucket.elements * size_of(bucket.dtype) < limit;
    };
    if (buckets_.empty() || !takes_it(buckets_.back())) {
      buckets_.push_back({parameter.chunk, replicas_of(parameter.expert), parameter.dtype});
    }
    DdpBucket& bucket = buckets_.back();
    bucket.entries.push_back({id, bucket.elements});
    bucket.elements += parameter.elements;
    bucket_of_[id] = static_cast<std::int32_t>(buckets_.size() - 1);
  }

  Lowering& lowering_;
  ProgramBuilder& builder_;
  const std::vector<LocalParameter>& parameters_;
  WholeGradients gradients_;
  std::vector<Operand> weights_;
  std::vector<TrainedShard> shards_;
  std::vector<DdpBucket> buckets_;
  std::vector<std::int32_t> bucket_of_;
};

}  // namespace

Program lower_ddp(Lowering& lowering) {
  Ddp policy(lowering);
  return compose(lowering, policy);
}

}  // namespace rankcast
