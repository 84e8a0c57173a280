// ZeRO-3's reduction: whole gradients collect in one permanent bucket, and each flush leaves a rank its shards of them.
#pragma once

#include <array>
#include <functional>
#include <vector>

#include "lowering/deepspeed/shards.hpp"

namespace rankcast::zero {

/// The mean over ranks of a shard's gradient, in the accumulation type. Padding may be left off the end.
struct ReducedShard {
  LocalId parameter = kNone;
  Operand values;
};

class ShardReducer {
 public:
  /// Receives a flush's shards, on the stream of their reduction.
  using Receiver = std::function<void(std::span<const ReducedShard>)>;

  ShardReducer(Engine& engine, const std::vector<Shard>& shards, Receiver receiver);

  void start();
  /// Takes over the gradient's buffer.
  void add(LocalId parameter, const Operand& gradient);
  /// Flushes, and the host waits for every reduction.
  void drain();

 private:
  struct Waiting {
    LocalId parameter = kNone;
    Operand values;
    bool in_bucket = false;
  };

  [[nodiscard]] DType reduction_dtype(LocalId parameter) const;
  void flush();
  void all_reduce_bucket();
  void reduce_scatter(std::span<const Waiting> gradients);
  Operand pack_by_rank(std::span<const Waiting> gradients);
  [[nodiscard]] bool quantizes() const;
  void reduce_quantized(const Waiting& gradient);
  Operand exchange_quantized(GroupRole role, const Operand& input, Count elements);
  Operand temporary(const char* name, DType dtype, Count elements);
  Operand in_type(const Operand& values, DType dtype);

  Engine& engine_;
  const std::vector<Shard>& shards_;
  Receiver receiver_;
  Stream stream_;
  Operand bucket_, fp32_bucket_;  // the second is for parameters that were kept in fp32
  Count filled_ = 0;
  std::vector<Waiting> waiting_;
  std::vector<ReducedShard> reduced_;
  std::vector<Operand> temporaries_;         // live until the flush ends
  std::array<EventId, 3> recent_flushes_{};  // the host never has more than these unfinished
  std::size_t flushes_ = 0;
};

}  // namespace rankcast::zero
