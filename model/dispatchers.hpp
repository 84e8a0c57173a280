// Token dispatchers as plain data: who has them, where they work, and what they hold. lowering/graph/ traces them.
#pragma once

#include <string>
#include <string_view>

#include "model/scenario.hpp"

namespace rankcast {

/// The ranks that one dispatcher joins, and the tokens that each brings.
struct DispatchGroup {
  Count tokens = 0;
  Count ranks = 1;    // ep x shards
  Count shards = 1;   // of an expert, to each of which the dispatcher brings the token
  Count domains = 1;  // NVLink domains that the ranks lie in
};

struct DispatcherSpec {
  std::string_view title;
  bool pads = true;                            // it can fill every expert up to its capacity
  bool in_fsdp = false, in_deepspeed = false;  // torchtitan or NeMo Automodel; AutoEP. Megatron has them all.
  /// What its library allocates for itself, outside PyTorch's allocator; null if nothing.
  Bytes (*buffer_bytes)(const Scenario&, const DispatchGroup&, const Moe&) = nullptr;
  /// The rule that the machine or the group breaks, or nothing; null if it has no rules.
  std::string (*broken_rule)(const Scenario&, const DispatchGroup&) = nullptr;
};

const DispatcherSpec& spec_of(Dispatcher dispatcher);

/// Each rank routes its own part of the sequence. Otherwise all ranks of a tensor-parallel group route all its tokens,
/// each to its own shard of the experts.
bool routes_own_tokens(const Scenario& job);
DispatchGroup dispatch_group(const Scenario& job);

/// On each GPU that holds experts.
Bytes dispatcher_buffer_bytes(const Scenario& job);
/// Empty if the job's machine and layout allow the dispatcher.
std::string why_not_usable(const Scenario& job, Dispatcher dispatcher);
/// Whether the released framework has it. If not, it is simulated with a warning.
bool framework_has(const Scenario& job, Dispatcher dispatcher);

}  // namespace rankcast
