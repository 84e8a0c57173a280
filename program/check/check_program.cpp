// Walks one rank's program in host order, with a vector clock for each stream.
#include <algorithm>
#include <span>
#include <unordered_set>
#include <utility>

#include <fmt/core.h>

#include "program/check.hpp"
#include "program/check/byte_history.hpp"
#include "program/check/operands.hpp"
#include "program/instances.hpp"
#include "program/streams.hpp"

namespace rankcast {
namespace {

constexpr std::size_t kMaxFaultsOfProgram = 12;

void join_clock(VectorClock& clock, const VectorClock& other) {
  for (std::size_t stream = 0; stream < kStreamCount; ++stream) clock[stream] = std::max(clock[stream], other[stream]);
}

class ProgramChecker {
 public:
  ProgramChecker(const Program& program, bool recorded)
      : program_(program),
        recorded_(recorded),
        numbering_(program),
        instances_(numbering_.size()),
        events_(program.event_count) {}

  std::vector<std::string> run() {
    check_references();
    if (!faults_.empty()) return faults_;
    for (const Phase phase : recorded_ ? std::span<const Phase>(kRecordedPhases) : kCheckedPhases) {
      const std::vector<bool> alive_before = liveness();
      counts_known_.assign(program_.counts.size() * program_.slot_count, false);
      for_each_site(program_, phase, [&](const Site& site) { visit(site); });
      if (phase == Phase::steady_step && !recorded_ && faults_.empty()) check_leaks(alive_before);
    }
    return faults_;
  }

 private:
  enum class Life : std::uint8_t { unborn, alive, released };
  struct Instance {
    Life life = Life::unborn;
    ByteHistory history;
  };

  /// Nothing else can be checked, or even described, while an operand names no buffer.
  void check_references() {
    for (std::size_t block = 0; block < program_.blocks.size(); ++block) {
      for (const Op& op : program_.blocks[block].ops) {
        if (names_its_buffers(op)) continue;
        add_fault(fmt::format("rank {}, block {}, op {}: an operand names no buffer", program_.rank, block,
                              &op - program_.blocks[block].ops.data()));
      }
    }
  }

  [[nodiscard]] bool names_its_buffers(const Op& op) const {
    const auto exists = [&](BufferId buffer) { return buffer >= 0 && buffer < std::ssize(program_.buffers); };
    if (op.kind == OpKind::allocate || op.kind == OpKind::release) return exists(op.subject);
    if (op.kind == OpKind::rename) return exists(op.subject) && exists(op.detail);
    return std::ranges::all_of(program_.operands_of(op), [&](const Operand& operand) {
      return exists(operand.buffer) || (!operand && op.kind == OpKind::kernel);
    });
  }

  void visit(const Site& site) {
    site_ = site;
    const Op& op = *site.op;
    if (const std::string fault = recorded_ ? find_operation_fault(program_, op) : find_operand_fault(program_, op);
        !fault.empty())
      report(fault);
    for (const CountsId counts : counts_needed(program_, op)) {
      if (!counts_known_[counts_index(counts)]) report(fmt::format("counts {} are used before they are read", counts));
    }
    switch (op.kind) {
      case OpKind::allocate:
        begin_life(op.subject, {});
        break;
      case OpKind::release:
        end_life(op.subject);
        break;
      case OpKind::rename:
        begin_life(op.detail, end_life(op.subject));
        break;
      case OpKind::kernel:
      case OpKind::collective:
      case OpKind::transfer:
        touch_operands();
        break;
      case OpKind::record:
        events_.at(op.subject) = issue();
        break;
      case OpKind::wait:
        join_clock(clocks_[index_of(op.stream)], events_.at(op.subject));
        break;
      case OpKind::synchronize:
        for (std::size_t stream = 0; stream < kStreamCount; ++stream) {
          if (is_device_stream(static_cast<Stream>(stream))) join_clock(host_clock(), clocks_[stream]);
        }
        break;
      case OpKind::read_back:
        touch_operands();
        join_clock(host_clock(), clocks_[index_of(op.stream)]);
        if (op.subject != kNone) counts_known_[counts_index(op.subject)] = true;
        break;
      case OpKind::host_task:
      case OpKind::empty_cache:
        break;
    }
  }

  void begin_life(BufferId buffer, ByteHistory history) {
    Instance& instance = instance_of(buffer);
    if (instance.life == Life::alive) report(fmt::format("{} is allocated twice", quoted(buffer)));
    instance = {Life::alive, std::move(history)};
  }

  ByteHistory end_life(BufferId buffer) {
    if (!require_alive(buffer)) return {};
    return std::exchange(instance_of(buffer), {Life::released}).history;
  }

  bool require_alive(BufferId buffer) {
    const Life life = instance_of(buffer).life;
    if (life == Life::alive) return true;
    report(fmt::format("{} is used {}", quoted(buffer), life == Life::unborn ? "before allocation" : "after release"));
    return false;
  }

  /// The clock of the current operation, which follows all that the host has done or waited for.
  const VectorClock& issue() {
    const std::size_t stream = index_of(site_.op->stream);
    join_clock(clocks_[stream], host_clock());
    ++clocks_[stream][stream];
    return clocks_[stream];
  }

  void touch_operands() {
    if (recorded_) return;
    const VectorClock& clock = issue();
    const auto operands = program_.operands_of(*site_.op);
    for (const Operand& operand : operands) {
      if (operand && operand.access != Access::write) touch(operand, Access::read, clock);
    }
    if (reduces_elsewhere()) return;
    for (const Operand& operand : operands) {
      if (operand && operand.access != Access::read) touch(operand, Access::write, clock);
    }
  }

  [[nodiscard]] bool reduces_elsewhere() const {
    if (site_.op->kind != OpKind::collective) return false;
    const Collective& collective = program_.collectives[site_.op->subject];
    return collective.kind == CollectiveKind::reduce &&
           program_.groups[collective.group].member(collective.root) != program_.rank;
  }

  void touch(const Operand& operand, Access access, const VectorClock& clock) {
    const ByteRange range = bytes_of(program_, operand);
    if (!require_alive(operand.buffer) || range.begin >= range.end) return;
    ByteHistory& history = instance_of(operand.buffer).history;
    const bool reads = access == Access::read;
    const auto hazard = reads ? history.read(range, site_, clock) : history.write(range, site_, clock);
    if (!hazard) return;
    const std::string bytes =
        fmt::format("bytes [{}, {}) of {}", hazard->bytes.begin, hazard->bytes.end, quoted(operand.buffer));
    if (!hazard->rival) {
      report(bytes + " are read before they are written");
      return;
    }
    report(fmt::format("race: it {} {}, with nothing to order it after the {} by {}", reads ? "reads" : "writes", bytes,
                       hazard->rival_writes ? "write" : "read", describe_site(*hazard->rival)));
  }

  [[nodiscard]] std::vector<bool> liveness() const {
    std::vector<bool> alive;
    alive.reserve(instances_.size());
    for (const Instance& instance : instances_) alive.push_back(instance.life == Life::alive);
    return alive;
  }

  void check_leaks(const std::vector<bool>& alive_before) {
    const std::vector<bool> alive_after = liveness();
    for (BufferId buffer = 0; buffer < std::ssize(program_.buffers); ++buffer) {
      for (std::int32_t slot = 0; slot < numbering_.count_of(buffer); ++slot) {
        const std::int32_t index = numbering_.index(buffer, slot);
        if (alive_before[index] == alive_after[index]) continue;
        add_fault(fmt::format("rank {}, steady_step: {} {}", program_.rank, quoted(buffer),
                              alive_after[index] ? "leaks: it is alive after the step but was not before"
                                                 : "is alive before the step but not after"));
      }
    }
  }

  /// An operation that is called many times is reported once.
  void report(const std::string& fault) {
    if (faults_.size() == kMaxFaultsOfProgram || !reported_.insert(site_.op).second) return;
    add_fault(fmt::format("{}: {}", describe_site(site_), fault));
  }

  void add_fault(std::string fault) {
    if (faults_.size() < kMaxFaultsOfProgram) faults_.push_back(std::move(fault));
  }

  [[nodiscard]] std::string quoted(BufferId buffer) const {
    return fmt::format("\"{}\"", describe_buffer(program_, buffer));
  }
  [[nodiscard]] std::size_t counts_index(CountsId counts) const {
    return static_cast<std::size_t>(counts) * program_.slot_count + site_.call->slot;
  }
  Instance& instance_of(BufferId buffer) { return instances_[numbering_.index(buffer, site_.call->slot)]; }
  VectorClock& host_clock() { return clocks_[index_of(Stream::host)]; }

  const Program& program_;
  bool recorded_;
  BufferInstances numbering_;
  std::vector<Instance> instances_;
  std::array<VectorClock, kStreamCount> clocks_{};
  std::vector<VectorClock> events_;
  std::vector<bool> counts_known_;
  Site site_;
  std::unordered_set<const Op*> reported_;
  std::vector<std::string> faults_;
};

}  // namespace

std::vector<std::string> check_program(const Program& program, bool recorded) {
  return ProgramChecker(program, recorded).run();
}

}  // namespace rankcast
