// What one rank does, in the order in which its host thread does it. The simulator prices a program and the executor
// runs it; neither knows which strategy produced it.
//
// Operations on a stream run in order. Across streams only record and wait order them, as in CUDA. Memory is counted in
// host order: a release needs no dependency, because whoever runs the program keeps the bytes until their users end.
#pragma once

#include <array>
#include <cstdint>
#include <deque>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/dtype.hpp"
#include "base/named.hpp"
#include "program/collective.hpp"
#include "program/group.hpp"
#include "program/header.hpp"
#include "program/ids.hpp"
#include "program/kernel.hpp"

namespace rankcast {

/// An operation on `host` runs on the host thread itself, after nothing that the host has not waited for. The values
/// from kNamedStreamCount on are further device streams, which Program::streams names.
enum class Stream : std::uint8_t {
  host,
  compute,
  gather,
  reduce,
  exchange,  // tensor- and context-parallel traffic that overlaps compute
  send_forward,
  send_backward,
  host_to_device,
  device_to_host,
  disk_read,
  disk_write,
  receive_forward,  // receives that are posted ahead of their pass
  receive_backward,
  token_exchange,  // dispatch and combine that overlap compute
  shared_experts,
};
inline constexpr std::size_t kNamedStreamCount = 15;
/// The most that a program can have, and the most work queues that CUDA gives a GPU.
inline constexpr std::size_t kStreamCount = 32;

using StreamMask = std::uint32_t;
constexpr StreamMask mask_of(Stream stream) { return 1U << static_cast<unsigned>(stream); }

enum class Tier : std::uint8_t {
  device,
  pageable,
  pinned,  // from PyTorch's host cache, which rounds to a power of two and keeps what is freed
  locked,  // page-locked at its exact size
  nvme,
};
inline constexpr std::size_t kTierCount = 5;

enum class Category : std::uint8_t {
  weights,
  gathered_weights,
  master_weights,
  optimizer_state,
  gradients,
  buckets,  // staging for collectives and offload
  activations,
  logits,
  temporaries,
};
inline constexpr std::size_t kCategoryCount = 9;

/// Where PyTorch keeps a device buffer. The native runtime has no allocator, and treats all alike.
enum class Pool : std::uint8_t {
  cached,
  graph,     // the CUDA graphs' private pool: it never shrinks, and eager code cannot use its free blocks
  external,  // a library's own cudaMalloc, as DeepEP's. It is no tensor, and stays once it has been allocated.
};

struct Buffer {
  const char* name = "";  // a literal, or one of Program::strings
  Extent bytes;
  ModuleId module = kNone;
  Category category = Category::temporaries;
  Tier tier = Tier::device;
  bool per_micro_batch = false;  // one instance for each Call::slot
  bool rank_zero_only = false;   // in a program that stands for several ranks, only rank 0 has it
  Pool pool = Pool::cached;
  float expert_share = 0;       // of its bytes: the weights, gradients or optimizer state of routed experts
  StringId source = kNoString;  // the line that made it: "train.py:57"
};

enum class Access : std::uint8_t { read, write, update };

/// Consecutive elements of a buffer. Where `elements` is a run-time extent, `offset` scales with it.
struct Operand {
  BufferId buffer = kNone;
  DType dtype = DType::fp32;
  Access access = Access::read;
  Bytes offset = 0;
  Extent elements;

  explicit operator bool() const { return buffer != kNone; }
  [[nodiscard]] Extent bytes() const { return elements * size_of(dtype); }
  /// In units of `elements.scale`.
  [[nodiscard]] Operand slice(Count first, Count count) const {
    return {buffer, dtype, access, offset + first * size_of(dtype), {count, elements.counts}};
  }
};

/// A vector of counts that an operation produces at run time, one instance for each Call::slot. The simulator takes
/// these expectations unless it is given a run's record.
struct Counts {
  Count expected_sum = 0;
  Count expected_largest_group = 0;  // rows of the busiest expert
};

/// Framework code that takes host time and launches nothing. The native runtime has none.
enum class HostTask : std::uint8_t {
  module_call,
  gradient_hook,
  shard_hook,     // a sharding framework's hook on entering or leaving a module
  tensor_visit,   // one turn of a Python loop over tensors
  expert_launch,  // one expert's matmul, in a loop inside the library
};

enum class OpKind : std::uint8_t {
  allocate,     // subject: buffer. The block comes from the pool of `stream`.
  release,      // subject: buffer. detail: StreamMask of Tensor.record_stream, which delays the block's reuse.
  rename,       // subject: a live buffer, whose bytes become the buffer `detail`, of the same size and tier.
  kernel,       // subject: index into `kernels`. detail: the StringId of a recorded operator's name
  collective,   // subject: index into `collectives`
  transfer,     // from, to: one type, two tiers. detail: how many of the node's ranks copy at once; 0 is all
  record,       // subject: event
  wait,         // subject: event, as last recorded; nothing if it never was. On Stream::host the host blocks.
  synchronize,  // the host waits for every device stream
  read_back,    // the host waits for `stream` and reads the operand. subject: the Counts it defines (int32), or kNone
  host_task,    // subject: HostTask. detail: how many
  empty_cache,  // torch.cuda.empty_cache()
};

struct Op {
  OpKind kind = OpKind::kernel;
  Stream stream = Stream::compute;
  std::uint16_t operand_count = 0;
  std::int32_t first_operand = 0;
  std::int32_t subject = kNone;
  std::int32_t detail = 0;
  ModuleId module = kNone;
  bool replayed = false;  // by a CUDA graph: the host pays one launch for a run of such operations
};

enum class Section : std::uint8_t {
  setup,
  forward,
  backward,  // whole, or the input gradients alone where a weight_gradient pass follows
  step,
  weight_gradient,
  generation,  // of RL's samples: only its memory is modelled
  scoring,     // RL's passes without gradients over those samples
};

/// The section that figures of time and memory count it under.
constexpr Section counted_as(Section section) {
  if (section == Section::generation || section == Section::scoring) return Section::forward;
  return section == Section::weight_gradient ? Section::backward : section;
}

/// A run of operations that can be called many times, such as a micro-batch's backward pass.
struct OpBlock {
  Section section = Section::setup;
  std::vector<Op> ops;
};

struct Call {
  BlockId block = kNone;
  std::int32_t micro_batch = 0;
  std::int32_t slot = 0;  // tells apart the micro-batches that are in flight together
  // For drawing the schedule.
  std::int32_t stage = kNone;  // the virtual stage whose pass this is, or is a part of
  bool paired = false;         // it overlaps another micro-batch's pass, whose calls alternate with its own
};

/// Run in this order; steady_step repeats, and ends with the buffers that it began with.
enum class Phase : std::uint8_t { load, start, first_step, steady_step, save };
inline constexpr std::size_t kPhaseCount = 5;

/// Where trained values can be read after a step: elements of a rank's shard of a parameter, from `first` on.
struct WeightLocation {
  ParameterId parameter = kNone;  // in the Architecture
  TensorSlice slice;
  Count first = 0;
  Operand values;
};

struct Program {
  Rank rank = 0;
  std::shared_ptr<const std::vector<Module>> modules;
  /// Texts that are no literals, the first of them empty. Null in a program that was lowered.
  std::shared_ptr<const std::deque<std::string>> strings;
  std::vector<std::string> streams;  // the names of those from kNamedStreamCount on
  std::vector<Buffer> buffers;
  std::vector<Operand> operands;
  std::vector<Kernel> kernels;
  std::vector<Collective> collectives;
  std::vector<Group> groups;
  std::vector<Counts> counts;
  std::int32_t event_count = 0;
  std::int32_t slot_count = 1;
  std::vector<OpBlock> blocks;
  std::array<std::vector<Call>, kPhaseCount> phases;

  Operand loss;  // fp32[1]; after a step, its sum over all ranks is the mean loss of the global batch
  std::vector<WeightLocation> weights;

  [[nodiscard]] std::span<const Operand> operands_of(const Op& op) const {
    return {operands.data() + op.first_operand, op.operand_count};
  }
  [[nodiscard]] const std::vector<Call>& calls(Phase phase) const { return phases[static_cast<std::size_t>(phase)]; }
  [[nodiscard]] std::vector<Call>& calls(Phase phase) { return phases[static_cast<std::size_t>(phase)]; }
  [[nodiscard]] std::string_view text(StringId id) const {
    return id == kNoString ? std::string_view() : (*strings)[id];
  }
  [[nodiscard]] std::string_view stream_name(Stream stream) const;
  /// The size that the simulator expects.
  [[nodiscard]] Count expected(Extent extent) const {
    return extent.counts == kNone ? extent.scale : extent.scale * counts[extent.counts].expected_sum;
  }
};

/// A job's programs. Ranks that behave alike share the program of one of them.
struct ProgramSet {
  std::vector<Program> programs;
  std::vector<std::int32_t> program_of_rank;
  ProgramHeader header;
  /// By rank, the rows that its experts get in a step, over the mean of its expert group. Empty without experts.
  std::vector<double> expert_load;
};

constexpr auto names_of(Stream) {
  using enum Stream;
  return std::to_array<Named<Stream>>({{host, "host"},
                                       {compute, "compute"},
                                       {gather, "gather"},
                                       {reduce, "reduce"},
                                       {exchange, "exchange"},
                                       {send_forward, "send_forward"},
                                       {send_backward, "send_backward"},
                                       {host_to_device, "host_to_device"},
                                       {device_to_host, "device_to_host"},
                                       {disk_read, "disk_read"},
                                       {disk_write, "disk_write"},
                                       {receive_forward, "receive_forward"},
                                       {receive_backward, "receive_backward"},
                                       {token_exchange, "token_exchange"},
                                       {shared_experts, "shared_experts"}});
}

constexpr auto names_of(Tier) {
  using enum Tier;
  return std::to_array<Named<Tier>>(
      {{device, "device"}, {pageable, "pageable"}, {pinned, "pinned"}, {locked, "locked"}, {nvme, "nvme"}});
}

constexpr auto names_of(Category) {
  using enum Category;
  return std::to_array<Named<Category>>({{weights, "weights"},
                                         {gathered_weights, "gathered_weights"},
                                         {master_weights, "master_weights"},
                                         {optimizer_state, "optimizer_state"},
                                         {gradients, "gradients"},
                                         {buckets, "buckets"},
                                         {activations, "activations"},
                                         {logits, "logits"},
                                         {temporaries, "temporaries"}});
}

constexpr auto names_of(Pool) {
  using enum Pool;
  return std::to_array<Named<Pool>>({{cached, "cached"}, {graph, "graph"}, {external, "external"}});
}

constexpr auto names_of(Access) {
  using enum Access;
  return std::to_array<Named<Access>>({{read, "read"}, {write, "write"}, {update, "update"}});
}

constexpr auto names_of(HostTask) {
  using enum HostTask;
  return std::to_array<Named<HostTask>>({{module_call, "module_call"},
                                         {gradient_hook, "gradient_hook"},
                                         {shard_hook, "shard_hook"},
                                         {tensor_visit, "tensor_visit"},
                                         {expert_launch, "expert_launch"}});
}

constexpr auto names_of(Section) {
  using enum Section;
  return std::to_array<Named<Section>>({{setup, "setup"},
                                        {forward, "forward"},
                                        {backward, "backward"},
                                        {step, "step"},
                                        {weight_gradient, "weight_gradient"},
                                        {generation, "generation"},
                                        {scoring, "scoring"}});
}

constexpr auto names_of(Phase) {
  using enum Phase;
  return std::to_array<Named<Phase>>(
      {{load, "load"}, {start, "start"}, {first_step, "first_step"}, {steady_step, "steady_step"}, {save, "save"}});
}

/// "model.layers.3.mlp: gate output"
std::string describe_buffer(const Program& program, BufferId buffer);
/// "matmul in model.layers.3.mlp.up_proj"
std::string describe_op(const Program& program, const Op& op);

}  // namespace rankcast
