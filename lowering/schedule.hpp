// The order in which a rank works through one step, in the actions of torch.distributed.pipelining.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "model/pipeline_layout.hpp"
#include "program/kernel.hpp"

namespace rankcast {

struct PipelineAction {
  enum class Kind : std::uint8_t {
    forward,          // F
    backward,         // B
    backward_input,   // I: a backward pass without the matmuls of its weight gradients
    backward_weight,  // W: those matmuls
    receive_forward,
    send_forward,
    receive_backward,
    send_backward,
  };
  Kind kind = Kind::forward;
  std::int32_t chunk = 0;
  std::int32_t micro_batch = 0;
  bool paired = false;    // this F and the B that follows it are an overlapped pair, F&B
  std::int32_t slot = 0;  // the lowest that no other micro-batch in flight through this chunk has

  [[nodiscard]] Direction direction() const {
    const bool forward = kind == Kind::forward || kind == Kind::receive_forward || kind == Kind::send_forward;
    return forward ? Direction::forward : Direction::backward;
  }
  bool operator==(const PipelineAction&) const = default;
};

/// The chunk whose pass feeds this one's, and the chunk that this one's feeds.
inline std::optional<RankChunk> source_of(const PipelineLayout& layout, RankChunk place, Direction direction) {
  return direction == Direction::forward ? layout.previous(place) : layout.next(place);
}
inline std::optional<RankChunk> destination_of(const PipelineLayout& layout, RankChunk place, Direction direction) {
  return direction == Direction::forward ? layout.next(place) : layout.previous(place);
}

/// The F, B, I and W of a rank of the pipeline, without slots. Without a pipeline that is gradient accumulation.
std::vector<PipelineAction> compute_actions(const Scenario& job, const PipelineLayout& layout, Count rank);

/// The same with slots, sends and receives. A rank receives on each link in the order in which the other end sends.
std::vector<PipelineAction> schedule_step(const Scenario& job, const PipelineLayout& layout, Count rank);

}  // namespace rankcast
