// The data-parallel policies; each composes one rank's program.
#pragma once

#include <optional>

#include "lowering/compose.hpp"

namespace rankcast {

/// ZeRO stages 0, 1 and 2, by whichever of DeepSpeed's optimizer classes the settings select.
Program lower_deepspeed_replicated(Lowering& lowering);
enum class PacedBy : std::uint8_t { device, host };
/// In stages 1 and 2 all ranks wait, at each gradient bucket, for the owners of the bucket before. A pacer is a
/// program that in every bucket does the work of the owner whose device or host is busiest, so that ranks that are
/// not simulated still hold up those that are. There is none where owners have no such work.
std::optional<Program> lower_zero_pacer(Lowering& lowering, PacedBy paced_by);
Program lower_zero3(Lowering& lowering);
Program lower_ddp(Lowering& lowering);
Program lower_fsdp(Lowering& lowering);
Program lower_megatron(Lowering& lowering);

}  // namespace rankcast
