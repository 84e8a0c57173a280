#include "report/text/simulation_text.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <utility>

#include <fmt/core.h>

#include "machine/machine.hpp"
#include "model/scenario_names.hpp"
#include "model/specs/sharding.hpp"
#include "report/text/format.hpp"
#include "report/text/table.hpp"
#include "simulator/fullness.hpp"

namespace rankcast {
namespace {

constexpr std::size_t kShareBarWidth = 24;

std::string spaced(std::string_view name) {
  std::string text(name);
  std::ranges::replace(text, '_', ' ');
  return text;
}

std::string_view moment_name(Section section) {
  constexpr std::array<std::string_view, 4> kNames{"set-up", "forward pass", "backward pass", "optimizer step"};
  return kNames[static_cast<std::size_t>(section)];
}

std::string failure_moment(const OutOfMemory& failure) {
  switch (failure.phase) {
    case Phase::load:
      return "while loading the model";
    case Phase::start:
      return "while the engine starts";
    case Phase::save:
      return "while saving a checkpoint";
    default:
      return fmt::format("in {} {}", failure.phase == Phase::first_step ? "the first" : "a later",
                         moment_name(failure.section));
  }
}

std::string failure_place(const OutOfMemory& failure) {
  const std::string where = failure.tier == Tier::device
                                ? fmt::format("rank {} runs out of GPU memory", failure.rank)
                                : fmt::format("the node of rank {} runs out of {}", failure.rank,
                                              failure.tier == Tier::nvme ? "NVMe space" : "host RAM");
  return fmt::format("{} {}", where, failure_moment(failure));
}

std::string failed_request(const OutOfMemory& failure) {
  const bool on_host = failure.tier != Tier::device && failure.tier != Tier::nvme;
  return fmt::format("Tried to allocate {} for {}, with {} of {} in use.{}", format_bytes(failure.requested),
                     printable(failure.tensor), format_bytes(failure.in_use), format_bytes(failure.capacity),
                     on_host ? " Expect exit code -9, with no message." : "");
}

/// The fullest store first. On the GPU that is without the allocator's cache, which grows into whatever is free.
std::string needs(const Simulation& simulation) {
  const Machine& machine = *simulation.scenario().machine;
  const auto of = [](Bytes used, Bytes capacity) {
    return fmt::format("{} of {} GiB", format_gib(used), format_gib(capacity));
  };
  const std::string gpu = of(needed_device_bytes(simulation.prediction), machine.device.memory_bytes());
  const PhaseMemory peak = simulation.overall_peak();
  switch (fullness_of(machine, simulation.prediction).tightest()) {
    case Store::device:
      return gpu + " needed on the fullest GPU";
    case Store::nvme:
      return fmt::format("{} of a node's NVMe and {} of a GPU needed", of(peak.nvme, machine.nvme.capacity_bytes()),
                         gpu);
    default:
      return fmt::format("{} of a node's host RAM and {} of a GPU needed", of(peak.host, machine.host.memory_bytes()),
                         gpu);
  }
}

std::string verdict_lines(const Simulation& simulation, const Style& style) {
  const std::optional<OutOfMemory>& failure = simulation.prediction.failure;
  const std::string outcome =
      failure ? failure_place(*failure) + "."
              : fmt::format("{}, {} a step", needs(simulation), format_time(simulation.prediction.step_time));
  const auto lines = [&](const std::string& verdict, const std::string& first, const std::string& second) {
    const std::string indent(without_colour(verdict).size() + 2, ' ');
    return wrap(verdict + "  ", first, style.width) + (second.empty() ? "" : wrap(indent, second, style.width));
  };
  const std::string request = failure ? failed_request(*failure) : "";
  switch (simulation.uncertainty.verdict) {
    case Verdict::fits:
      return lines(style.good("FITS"), outcome, "");
    case Verdict::marginal:
      return lines(style.caution("MARGINAL"), (failure ? "probably does not fit: " : "probably fits: ") + outcome,
                   request);
    case Verdict::does_not_fit:
      return lines(style.bad("DOES NOT FIT"), outcome, request);
    case Verdict::unknown:
      break;
  }
  std::vector<std::string> settings;
  for (const Unmodelled& setting : undecided_by(simulation.scenario(), simulation.prediction))
    settings.push_back(printable(setting.setting));
  return lines(style.caution("NO VERDICT"),
               fmt::format("{} {} not modelled.", joined(settings, "; "), settings.size() == 1 ? "is" : "are"),
               "All figures are those of the nearest job: " + outcome);
}

/// " (2 nodes of 8, 3,200 Gbit/s each)", or nothing for one node.
std::string nodes_remark(const Scenario& scenario) {
  if (scenario.nodes() == 1) return "";
  return fmt::format(" ({} nodes of {}, {} Gbit/s each)", format_count(scenario.nodes()), scenario.gpus_per_node,
                     format_count(std::llround(scenario.machine->network.node_gbps)));
}

/// Two tables with the rows of each side by side, or one under the other on a narrow screen.
std::string side_by_side(const Table& left, const Table& right, const Style& style) {
  Table both = left;
  both.columns.insert(both.columns.end(), right.columns.begin(), right.columns.end());
  both.rows.resize(std::max(left.rows.size(), right.rows.size()));
  for (std::size_t row = 0; row < right.rows.size(); ++row) {
    both.rows[row].resize(left.columns.size());
    both.rows[row].insert(both.rows[row].end(), right.rows[row].begin(), right.rows[row].end());
  }
  return width_of(both) + 2 <= style.width ? render(both, style) : render(left, style) + render(right, style);
}

std::string peak_lines(const RankPrediction& rank, const Style& style) {
  const PeakSnapshot& peak = rank.peak;
  const Bytes total = std::accumulate(peak.by_category.begin(), peak.by_category.end(), Bytes{0});
  const Bytes largest = std::ranges::max(peak.by_category);
  std::vector<std::size_t> order(kCategoryCount);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](std::size_t index) { return peak.by_category[index]; });

  Table categories{.columns = {{"by category"}, {"GiB", Align::right}, {}}};
  for (const std::size_t index : order) {
    const Bytes bytes = peak.by_category[index];
    if (bytes * 1000 <= total) break;
    categories.rows.push_back({spaced(name_of(static_cast<Category>(index))), format_gib(bytes),
                               style.dim(text_bar(static_cast<double>(bytes) / static_cast<double>(largest), 12))});
  }
  Table tensors{.columns = {{"GiB", Align::right}, {"largest tensors"}}};
  for (const LiveTensor& tensor : peak.largest) {
    if (tensors.rows.size() == std::max<std::size_t>(3, categories.rows.size())) break;
    tensors.rows.push_back({format_gib(tensor.bytes), printable(tensor.name)});
  }
  return wrap(style.bold("Peak") + "  ",
              fmt::format("{} of tensors on rank {}, in the {}, at {}", format_bytes(total), rank.simulated_rank,
                          moment_name(peak.section), printable(peak.operation)),
              style.width) +
         side_by_side(categories, tensors, style);
}

std::string phase_lines(const Simulation& simulation, const Style& style) {
  struct Level {
    const char* name;
    Bytes PhaseMemory::* bytes;
    std::optional<Bytes> capacity;
  };
  const Machine& machine = *simulation.scenario().machine;
  const std::array<Level, 6> levels{{{"GPU, allocated", &PhaseMemory::allocated},
                                     {"GPU, reserved", &PhaseMemory::reserved},
                                     {"GPU, as in nvidia-smi", &PhaseMemory::device, machine.device.memory_bytes()},
                                     {"host RAM of a node", &PhaseMemory::host, machine.host.memory_bytes()},
                                     {"  of which pinned", &PhaseMemory::pinned},
                                     {"NVMe of a node", &PhaseMemory::nvme, machine.nvme.capacity_bytes()}}};
  Table table{.columns = {{style.bold("Memory") + "  GiB"}}};
  for (const char* heading : {"load", "start", "first step", "later steps", "save", "capacity"}) {
    table.columns.push_back({heading, Align::right});
  }
  for (const Level& level : levels) {
    if (simulation.overall_peak().*level.bytes < kMiB && level.bytes != &PhaseMemory::device) continue;
    std::vector<std::string>& cells = table.rows.emplace_back(1, fmt::format("  {}", level.name));
    for (std::size_t phase = 0; phase < kPhaseCount; ++phase) {
      const Bytes bytes = simulation.peak(static_cast<Phase>(phase)).*level.bytes;
      cells.push_back(level.capacity && bytes > *level.capacity ? style.bad(format_gib(bytes)) : format_gib(bytes));
    }
    if (level.capacity) cells.push_back(format_gib(*level.capacity));
  }
  return render(table, style, 0);
}

/// What the table of phases leaves out, where there is something to say.
std::string memory_remarks(const Simulation& simulation) {
  std::string text;
  const auto [lightest, heaviest] = std::ranges::minmax_element(
      simulation.prediction.ranks, {}, [](const RankPrediction& rank) { return rank.usage.tensor_bytes.peak; });
  const Bytes least = lightest->usage.tensor_bytes.peak;
  const Bytes most = heaviest->usage.tensor_bytes.peak;
  if (most - least > most / 100) {
    text += fmt::format("  Ranks differ: tensors peak at {} GiB on rank {} and at {} on rank {}.\n", format_gib(least),
                        lightest->simulated_rank, format_gib(most), heaviest->simulated_rank);
  }
  if (simulation.prediction.node.nvme_written_in_step > 0) {
    text += fmt::format("  A node writes {} a day to NVMe.\n", format_si(simulation.nvme_bytes_written_per_day(), "B"));
  }
  return text;
}

std::string time_lines(const Simulation& simulation, const Style& style) {
  const RankPrediction& rank = simulation.worst_rank();
  const Nanoseconds step = simulation.prediction.step_time;
  const double spread = 1 + simulation.uncertainty.time_error;
  Table table{.columns = {{}, {"", Align::right}, {"", Align::right}, {}}};
  for (const auto& [name, time] :
       {std::pair("compute", rank.time.compute), std::pair("exposed communication", rank.time.exposed_communication),
        std::pair("exposed offload", rank.time.exposed_offload), std::pair("idle", rank.time.idle)}) {
    if (time == 0) continue;
    const double share = static_cast<double>(time) / static_cast<double>(step);
    table.rows.push_back({name, format_time(time), format_percent(share), style.dim(text_bar(share, kShareBarWidth))});
  }
  return fmt::format("{}  {} ({} to {}){}, {} tokens/s a GPU, MFU {}\n", style.bold("Step"), format_time(step),
                     format_time(std::llround(static_cast<double>(step) / spread)),
                     format_time(std::llround(static_cast<double>(step) * spread)),
                     simulation.fits() ? "" : " if it fitted",
                     format_count(std::llround(simulation.tokens_per_s_per_gpu())), format_percent(simulation.mfu())) +
         render(table, style) +
         fmt::format("  forward {}, backward {}, optimizer {}\n", format_time(rank.section_time[0]),
                     format_time(rank.section_time[1]), format_time(rank.section_time[2]));
}

}  // namespace

std::string describe_job(const Scenario& scenario) {
  std::vector<std::string> parts{sharding_name(scenario)};
  for (const auto& [name, size] :
       {std::pair("tp", scenario.tp), std::pair("pp", scenario.pp), std::pair("vpp", scenario.vpp),
        std::pair("cp", scenario.cp), std::pair("ep", scenario.ep)}) {
    if (size > 1) parts.push_back(fmt::format("{} {}", name, size));
  }
  for (const auto& [name, tier] :
       {std::pair("optimizer", scenario.offload_optimizer), std::pair("parameters", scenario.offload_param)}) {
    if (tier != Offload::none) parts.push_back(fmt::format("{} on {}", name, tier == Offload::cpu ? "CPU" : "NVMe"));
  }
  if (scenario.lora_rank > 0) parts.push_back(fmt::format("LoRA rank {}", scenario.lora_rank));
  if (scenario.objective == Objective::dpo) parts.emplace_back("DPO");
  if (scenario.recompute != Recompute::none) {
    parts.push_back(fmt::format("{} recomputation", name_of(scenario.recompute)));
  }
  parts.emplace_back(name_of(scenario.precision));
  parts.push_back(fmt::format("{} x {} tokens", scenario.micro_batch, format_count(scenario.seq_len)));
  if (scenario.grad_accum > 1) parts.push_back(fmt::format("accumulation {}", scenario.grad_accum));
  return fmt::format("{} on {} of {}{}: {}", printable(scenario.model->name),
                     plural(scenario.gpus, scenario.machine->device.is_cpu ? "rank" : "GPU"),
                     printable(scenario.machine->name), nodes_remark(scenario), joined(parts, ", "));
}

std::string render_simulation(const Simulation& simulation, const Style& style) {
  return joined({verdict_lines(simulation, style) + wrap("", describe_job(simulation.scenario()), style.width),
                 peak_lines(simulation.worst_rank(), style),
                 phase_lines(simulation, style) + memory_remarks(simulation), time_lines(simulation, style)},
                "\n");
}

}  // namespace rankcast
