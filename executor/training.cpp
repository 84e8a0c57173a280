#include "executor/training.hpp"

#include "program/streams.hpp"

namespace rankcast {

DiskOptions disk_options_of(const Scenario& scenario) {
  const AioConfig& aio = scenario.deepspeed.aio;
  return {scenario.nvme_path, aio.block_size, aio.queue_depth * aio.intra_op_parallelism};
}

RankMeasurement train(Interpreter& interpreter, Backend& backend, Count steps,
                      const std::function<void()>& before_step) {
  RankMeasurement measurement{interpreter.program().rank};
  ProcessPeaks& peaks = measurement.peaks;
  interpreter.connect();
  peaks.baseline = backend.memory().peak;
  interpreter.set_up();
  for (Count step = 0; step < steps; ++step) {
    if (before_step) before_step();
    measurement.steps.push_back(interpreter.step());
  }
  measurement.last_step = interpreter.last_step();

  const ProcessMemory memory = backend.memory();
  peaks.process = memory.peak;
  for (std::size_t index = 0; index < kTierCount; ++index) {
    const auto tier = static_cast<Tier>(index);
    if (tier != Tier::device && !(memory.device_is_host && is_host_memory(tier))) continue;
    const TierLevel& level = interpreter.level(tier);
    peaks.tensors += level.most_live;
    peaks.pending += level.most_held - level.most_live;
  }
  return measurement;
}

}  // namespace rankcast
