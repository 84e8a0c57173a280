// Megatron-Core's data parallelism: gradients accumulate in a permanent buffer and are reduced once a step. The
// distributed optimizer keeps state for a slice of each bucket, and gathers the new weights.
#include <algorithm>
#include <vector>

#include "lowering/megatron/buckets.hpp"
#include "lowering/policies.hpp"

namespace rankcast {
namespace {

class Megatron {
 public:
  explicit Megatron(Lowering& lowering)
      : lowering_(lowering),
        builder_(lowering.builder),
        parameters_(lowering.graph.parameters),
        distributed_(lowering.scenario.zero_stage > 0),
        overlapped_(lowering.scenario.overlap_comm),
        places_(parameters_.size()) {}

  [[nodiscard]] Operand weight(LocalId parameter) const { return places_[parameter].weight; }
  [[nodiscard]] Operand main_gradient(LocalId parameter) const { return places_[parameter].gradient; }
  [[nodiscard]] int variant(const MicroStep& pass) const { return communicates(pass) ? 1 : 0; }

  void load() {
    buckets_ = allocate_megatron_buckets(lowering_);
    for (std::size_t index = 0; index < buckets_.size(); ++index) {
      const MegatronBucket& bucket = buckets_[index];
      for (const auto& [parameter, offset] : bucket.entries) {
        const Count elements = parameters_[parameter].elements;
        places_[parameter] = {bucket.weights.slice(offset, elements), bucket.gradients.slice(offset, elements), index};
      }
      progress_.push_back({.gathered = builder_.declare_event()});
    }
    for (std::size_t id = 0; id < parameters_.size(); ++id) {
      const LocalParameter& parameter = parameters_[id];
      const auto module = builder_.within(parameter.module);
      if (!parameter.trainable) {
        places_[id].weight = builder_.allocate("weight", parameter.dtype, parameter.elements, Category::weights);
      }
      builder_.launch(parameter.init, {out(places_[id].weight)});
    }
  }

  void start() {
    for (const MegatronBucket& bucket : buckets_) {
      shards_.push_back(make_shard(bucket));
      publish_weights(lowering_, shards_.back());
    }
  }

  void begin(const MicroStep& pass) {
    if (!communicates(pass)) return;
    if (pass.direction == Direction::backward) {
      for (std::size_t index = 0; index < buckets_.size(); ++index) {
        progress_[index].gradients_awaited = buckets_[index].entries.size();
      }
      return;
    }
    builder_.wait_stream(Stream::gather, Stream::compute);
    const auto stream = builder_.on(Stream::gather);
    for (std::size_t index = buckets_.size(); index-- > 0;) {
      if (buckets_[index].chunk != pass.chunk) continue;
      gather(buckets_[index]);
      builder_.record(progress_[index].gathered);
      progress_[index].gathering = true;
    }
  }

  void at(const HookPoint& point, const MicroStep& pass) {
    if (point.kind == HookPoint::Kind::enter_forward && communicates(pass)) await_weights(point.module);
    if (point.kind != HookPoint::Kind::gradient_ready) return;
    const Place& place = places_[point.parameter];
    if (point.gradient) {
      builder_.add_into(place.gradient, point.gradient);
      builder_.release(point.gradient);
    }
    if (!communicates(pass) || --progress_[place.bucket].gradients_awaited > 0) return;
    if (reduced_in_backward(buckets_[place.bucket])) reduce(buckets_[place.bucket], Stream::reduce);
  }

  void end(const MicroStep& /*pass*/) {}

  void step(bool first_step) {
    for (const MegatronBucket& bucket : buckets_) {
      if (!reduced_in_backward(bucket)) reduce(bucket, Stream::compute);
    }
    builder_.wait_stream(Stream::compute, Stream::reduce);

    for (std::size_t index = 0; index < buckets_.size(); ++index) {
      if (!widens_gradients(index)) continue;
      builder_.allocate(shards_[index].gradient);
      builder_.copy(buckets_[index].owned(buckets_[index].gradients), shards_[index].gradient);
    }
    clip_and_update(lowering_, shards_, first_step);
    for (std::size_t index = 0; index < buckets_.size(); ++index) {
      if (widens_gradients(index)) builder_.release(shards_[index].gradient);
      if (distributed_ && !overlapped_) gather(buckets_[index]);
      builder_.fill(buckets_[index].gradients);
    }
  }

  /// A distributed checkpoint: one copy of each shard goes through its owner's host memory.
  void save() {
    Bytes bytes = 0;
    for (const TrainedShard& shard : shards_) {
      for (const Operand& tensor : {shard.state.weights, shard.state.first_moment, shard.state.second_moment}) {
        bytes += tensor.bytes().scale / shard.copies;
      }
    }
    builder_.release(hold_on_host(lowering_, "checkpoint", bytes, false));
  }

 private:
  struct Place {
    Operand weight, gradient;
    std::size_t bucket = 0;
  };
  struct BucketProgress {
    EventId gathered = kNone;
    bool gathering = false;
    std::size_t gradients_awaited = 0;
  };

  [[nodiscard]] bool communicates(const MicroStep& pass) const {
    return overlapped_ && (pass.direction == Direction::forward ? distributed_ && pass.first : pass.last);
  }

  /// A tied weight's gradient is whole only once both ends of the pipeline have finished.
  [[nodiscard]] bool reduced_in_backward(const MegatronBucket& bucket) const {
    return overlapped_ && std::ranges::none_of(bucket.entries, [&](const FlatEntry& entry) {
             return parameters_[entry.parameter].tied_across_stages;
           });
  }

  [[nodiscard]] bool widens_gradients(std::size_t bucket) const {
    return shards_[bucket].gradient.dtype != buckets_[bucket].gradients.dtype;
  }

  TrainedShard make_shard(const MegatronBucket& bucket) {
    TrainedShard shard{
        .gradient = bucket.owned(bucket.gradients),
        .fragments = fragments_within(lowering_.graph, bucket.entries, bucket.owned_first, bucket.owned_elements),
        .updated_whole = !lowering_.native(),
        .copies = distributed_ ? 1 : builder_.size_of_group(bucket.replicas)};
    Operand weights = bucket.owned(bucket.weights);
    if (weights.dtype != DType::fp32 && lowering_.types.master == DType::fp32) {
      shard.rounded_weights = weights;
      weights = builder_.allocate("master weights", DType::fp32, weights.elements, Category::master_weights);
      builder_.copy(shard.rounded_weights, weights);
      if (shard.gradient.dtype != DType::fp32) {
        shard.gradient = builder_.declare("fp32 gradients", DType::fp32, weights.elements, Category::gradients);
      }
    }
    shard.state = declare_optimized(lowering_, weights, weights.dtype, true);
    return shard;
  }

  void await_weights(ModuleId module) {
    for (const LocalId parameter : lowering_.graph.module_weights[module]) {
      if (!parameters_[parameter].trainable) continue;
      BucketProgress& progress = progress_[places_[parameter].bucket];
      if (std::exchange(progress.gathering, false)) builder_.wait(progress.gathered);
    }
  }

  void gather(const MegatronBucket& bucket) {
    builder_.all_gather(bucket.replicas, bucket.owned(bucket.weights), bucket.weights);
  }

  void reduce(const MegatronBucket& bucket, Stream on) {
    for (const FlatEntry& entry : bucket.entries) {
      sum_partial_gradient(lowering_, parameters_[entry.parameter], places_[entry.parameter].gradient);
    }
    if (lowering_.placement.size(GroupRole::data) == 1) return;
    builder_.copy(bucket.gradients, bucket.gradients, lowering_.averaging());
    builder_.wait_stream(on, Stream::compute);
    const auto stream = builder_.on(on);
    if (distributed_) {
      builder_.reduce_scatter(bucket.replicas, bucket.gradients, bucket.owned(bucket.gradients));
    } else {
      builder_.all_reduce(bucket.replicas, bucket.gradients);
    }
  }

  Lowering& lowering_;
  ProgramBuilder& builder_;
  const std::vector<LocalParameter>& parameters_;
  bool distributed_, overlapped_;
  std::vector<Place> places_;
  std::vector<MegatronBucket> buckets_;
  std::vector<BucketProgress> progress_;
  std::vector<TrainedShard> shards_;
};

}  // namespace

Program lower_megatron(Lowering& lowering) {
  Megatron policy(lowering);
  return compose(lowering, policy);
}

}  // namespace rankcast
