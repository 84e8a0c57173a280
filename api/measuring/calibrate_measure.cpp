#include "api/measuring/calibrate_measure.hpp"

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <filesystem>
#include <thread>
#include <utility>

#include <fmt/core.h>

#include "base/error.hpp"
#include "base/quantity.hpp"
#include "base/system_figures.hpp"
#include "base/text.hpp"
#include "base/text_file.hpp"
#include "calibrate/probe_list.hpp"
#include "calibrate/samples_file.hpp"
#include "machine/profile.hpp"
#include "worker/launcher.hpp"
#include "worker/process.hpp"
#include "worker/torch_worker.hpp"

namespace rankcast {
namespace {

constexpr double kQuickSeconds = 28;
constexpr double kThoroughSeconds = 200;
constexpr double kTorchTimeFactor = 1.75;  // each job first imports PyTorch, and cuDNN builds its kernels
constexpr Count kMostCpuRanks = 8;
constexpr const char* kNearestToUnknownGpu = "a100-sxm-80gb";

Count visible_gpus() {
  std::error_code absent;
  const Count installed = std::distance(std::filesystem::directory_iterator("/proc/driver/nvidia/gpus", absent), {});
  const char* chosen = std::getenv("CUDA_VISIBLE_DEVICES");
  return chosen != nullptr ? std::min<Count>(installed, std::ssize(split(chosen, ','))) : installed;
}

Rank calibration_ranks(const CalibrationRequest& request, BackendKind backend) {
  if (request.gpus > 0) return static_cast<Rank>(request.gpus);
  if (launched_rank().size > 1) return launched_rank().size;
  if (backend == BackendKind::cuda) return static_cast<Rank>(std::max<Count>(visible_gpus(), 1));
  return can_start_several_ranks() ? static_cast<Rank>(std::clamp<Count>(usable_cores(), 2, kMostCpuRanks)) : 1;
}

Rank calibration_ranks(const CalibrationRequest& request, const TorchWorker& torch) {
  if (launched_rank().size > 1 && request.gpus == 0) return launched_rank().size;
  const bool on_cpu = torch.backend() == BackendKind::cpu;
  if (launched_rank().size == 1 && !on_cpu && request.gpus > torch.most_ranks()) {
    throw InputError({"", "--gpus", std::to_string(request.gpus),
                      fmt::format("PyTorch finds only {} here", torch.most_ranks()),
                      "Ask for fewer, or start rankcast on several nodes with torchrun or srun"});
  }
  if (request.gpus > 0) return static_cast<Rank>(request.gpus);
  return on_cpu ? std::min<Rank>(torch.most_ranks(), kMostCpuRanks) : torch.most_ranks();
}

/// A CPU's rank runs differently with all the cores than with its share of them, so both are measured, and in turns,
/// since a machine's speed drifts. A launcher's job can be joined only once.
std::vector<Rank> ranks_of_runs(BackendKind backend, Rank ranks, bool quick) {
  if (backend == BackendKind::cuda || ranks == 1 || launched_rank().size > 1) return {ranks};
  std::vector<Rank> runs;
  for (int turn = 0; turn < (quick ? 2 : 4); ++turn) runs.insert(runs.end(), {ranks, 1});
  return runs;
}

void check_measuring_request(const CalibrationRequest& request, const std::optional<Machine>& base,
                             BackendKind backend) {
  if (!request.nvme_path.empty() && !is_folder(request.nvme_path)) {
    throw InputError(
        {"", "--nvme-path", shown(request.nvme_path), "this is not a folder",
         "Give a folder on the drive; rankcast makes a temporary file there and never opens a raw device"});
  }
  if (request.only == std::vector<std::string>{"nvme"} && request.nvme_path.empty()) {
    throw InputError({"", "--only", "nvme", "no drive is named", "Add --nvme-path FOLDER"});
  }
  if (request.runtime == Runtime::torch && !request.nvme_path.empty() && launched_rank().size > 1) {
    throw InputError({"", "--nvme-path", shown(request.nvme_path),
                      "rankcast's own worker measures the drive, and cannot share a launcher with PyTorch",
                      "Leave it out; then run calibrate --only nvme --nvme-path FOLDER on one node"});
  }
  if (base && base->device.is_cpu != (backend == BackendKind::cpu)) {
    throw InputError({"", "--base", shown(base->name),
                      fmt::format("its device is {}, and the backend is {}", base->device.name, name_of(backend)),
                      "Leave --base out, or choose the other --backend"});
  }
}

Value probing_request(const ProbeRun& run, const CalibrationRequest& request, double seconds, double pace) {
  Value probes = Value::list();
  for (const Probe& probe : run.probes) {
    Value entry = to_value(probe);
    entry["description"] = describe_probe(probe);
    probes.push_back(std::move(entry));
  }
  return Value::object(
      {{"kind", "probe"}, {"probes", probes}, {"seconds", seconds}, {"pace", pace}, {"nvme_path", request.nvme_path}});
}

Machine base_for_device(const ProbeRun& run) {
  const Value& backend = run.system.at("backend");
  if (backend.at("backend") == Value("cpu")) return load_profile("cpu");
  const std::string& device = backend.at("device").as_text();
  if (const std::string gpu = gpu_named_in(device); !gpu.empty()) return load_profile(gpu);
  Machine machine = load_profile(kNearestToUnknownGpu);
  machine.doubts.push_back({fmt::format(
      "{} has no built-in profile, so what could not be measured follows {}; a nearer relative can be given as --base",
      device, kNearestToUnknownGpu)});
  machine.device.name = device;
  return machine;
}

/// One job of workers to start.
struct ProbeJob {
  ProbeChoice choice;
  Rank ranks = 1;
};

/// NVMe is measured by the executor's worker under either runtime, and last.
std::vector<ProbeJob> probe_jobs_for(const ProbeChoice& choice, BackendKind backend, Rank ranks) {
  ProbeChoice own = choice;
  own.has_drive &= choice.runtime == Runtime::native;
  std::vector<ProbeJob> runs;
  for (const Rank count : ranks_of_runs(backend, ranks, choice.quick)) {
    if (!probes_for(own).empty() || choice.runtime == Runtime::native) runs.push_back({own, count});
  }
  if (const PartSet drive = choice.parts & parts_named({"nvme"}); drive.any() && choice.has_drive && !own.has_drive) {
    runs.push_back({{drive, choice.cpu, choice.quick, true}, 1});
  }
  return runs;
}

MeasuringOutcome run_probe_jobs(const CalibrationRequest& request, const ProbeChoice& choice, BackendKind backend,
                                const std::optional<TorchWorker>& torch) {
  const std::vector<ProbeJob> jobs =
      probe_jobs_for(choice, backend, torch ? calibration_ranks(request, *torch) : calibration_ranks(request, backend));
  const double usual = (choice.quick ? kQuickSeconds * (torch ? kTorchTimeFactor : 1) : kThoroughSeconds);
  const double budget = request.seconds > 0 ? request.seconds : usual * share_of_time(choice);
  const auto start = std::chrono::steady_clock::now();
  const auto seconds_left = [&] {
    return std::max(0.0, budget - std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
  };
  double shares_left = 0;
  for (const ProbeJob& each : jobs) shares_left += share_of_time(each.choice);

  MeasuringOutcome outcome;
  try {
    for (const auto& [own, ranks] : jobs) {
      ProbeRun& run = outcome.runs.emplace_back(probes_for(own));
      const double seconds = seconds_left() * share_of_time(own) / shares_left;
      shares_left -= share_of_time(own);
      const Value asked = probing_request(run, request, seconds, budget / share_of_time(choice) / kThoroughSeconds);
      const auto take = [&](const Value& event) {
        const std::string_view activity = run.take(event);
        if (request.on_progress) request.on_progress(1 - seconds_left() / budget, activity, seconds_left());
      };
      if (own.runtime == Runtime::torch) {
        torch->serve(asked, ranks, take);
      } else {
        run_workers({.backend = backend}, ranks, asked, take);
      }
    }
  } catch (const InputError& error) {
    if (!outcome.has_results()) throw;
    outcome.failure = error.what();
  } catch (const std::runtime_error& error) {
    outcome.failure = error.what();
  }
  return outcome;
}

MeasuringOutcome stored_outcome(const std::string& path, const PartSet& parts, const std::optional<Machine>& base) {
  MeasuringOutcome outcome{read_samples(path)};
  const bool on_cpu = outcome.runs.front().system.at("backend").at("backend") == Value("cpu");
  check_measuring_request({}, base, on_cpu ? BackendKind::cpu : BackendKind::cuda);
  if ((finished_parts(outcome.runs) & parts).none()) {
    throw InputError({path, "--only", "", "the file has no samples of these parts", "Leave --only out"});
  }
  return outcome;
}

}  // namespace

bool MeasuringOutcome::has_results() const { return finished_parts(runs).any(); }

MeasuringOutcome measure_machine(const CalibrationRequest& request, const PartSet& parts,
                                 const std::optional<Machine>& base) {
  if (!request.from_samples.empty()) return stored_outcome(request.from_samples, parts, base);
  std::optional<OutputFile> samples;
  if (!request.samples.empty() && launched_rank().rank == 0)
    samples.emplace(request.samples, kSamplesOutput, "--samples");
  std::optional<TorchWorker> torch;
  if (request.runtime == Runtime::torch) torch.emplace(TorchOptions{request.python, request.backend});
  const BackendKind backend =
      torch ? torch->backend() : request.backend.value_or(visible_gpus() > 0 ? BackendKind::cuda : BackendKind::cpu);
  check_measuring_request(request, base, backend);
  const ProbeChoice choice{parts,
                           backend == BackendKind::cpu,
                           request.quick || (request.seconds > 0 && request.seconds < 2 * kQuickSeconds),
                           !request.nvme_path.empty(),
                           request.runtime,
                           torch && !torch->has_bf16() ? DType::fp16 : DType::bf16};

  MeasuringOutcome outcome = run_probe_jobs(request, choice, backend, torch);
  // A launcher may have bound each rank to its own part of the node.
  if (launched_rank().size > 1 && !outcome.runs.empty() && outcome.runs.front().system.is_object()) {
    Value& system = outcome.runs.front().system;
    system["cores"] = std::min<Count>(system.at("cores").as_integer() * system.at("per_node").as_integer(),
                                      std::thread::hardware_concurrency());
  }
  // Earlier samples give way only to a whole set.
  if (samples && (!samples->replaces() || (outcome.failure.empty() && outcome.has_results()))) {
    samples->write(samples_text(outcome.runs, outcome.failure));
  }
  if (!outcome.failure.empty() || launched_rank().rank > 0 || outcome.has_results()) return outcome;
  for (const ProbeRun& run : outcome.runs) {
    if (!run.problems.empty()) throw std::runtime_error(run.warnings().back());
  }
  throw InputError({"", "--only", "", "none of these parts can be measured here",
                    "Collectives need two ranks, overlap two GPUs, and NVMe --nvme-path"});
}

Calibration calibration_from(const MeasuringOutcome& outcome, std::optional<Machine> base, const PartSet& parts) {
  Calibration calibration;
  const bool own_node = !base;
  calibration.machine = base ? std::move(*base) : base_for_device(outcome.runs.front());
  const Value& backend = outcome.runs.front().system.at("backend");
  for (const ProbeRun& run : outcome.runs) {
    for (const std::string& warning : run.warnings()) {
      if (std::ranges::count(calibration.warnings, warning) == 0) calibration.warnings.push_back(warning);
    }
  }
  if (const std::string gpu = gpu_named_in(backend.at("device").as_text());
      !gpu.empty() && gpu != calibration.machine.device.name) {
    calibration.warnings.push_back(fmt::format("The measured GPU is {}, and the base's peaks and links are those of {}",
                                               gpu, calibration.machine.device.name));
  }
  const PartSet finished = finished_parts(outcome.runs) & parts;
  ProfileUpdate update(calibration.machine, finished);
  const std::vector<Fact> host_costs = add_measurements(outcome.runs, own_node, update);
  calibration.fits = update.fit();
  update.keep_ratios_of_unmeasured();
  calibration.facts = update.facts();
  calibration.facts.insert(calibration.facts.end(), host_costs.begin(), host_costs.end());

  if (backend.at("runtime") != Value("torch") && (finished & ~parts_named({"nvme"})).any()) {
    calibration.warnings.emplace_back(
        "These are the times of rankcast's executor. Its matmuls, collectives and copies also price PyTorch's, and "
        "FlashAttention follows its matmuls; to predict PyTorch jobs, calibrate with --runtime torch");
  }
  std::vector<std::string_view> missing;
  for (std::size_t part = 0; part < kPartCount; ++part) {
    const bool applies = !calibration.machine.device.is_cpu || static_cast<Part>(part) != Part::overlap;
    if (parts[part] && !finished[part] && applies) missing.push_back(name_of(static_cast<Part>(part)));
  }
  if (!missing.empty()) {
    calibration.warnings.push_back(fmt::format(
        "Not measured, and so as in the base: {}. Collectives and overlap need two ranks, and NVMe needs --nvme-path",
        listed(missing, "and")));
  }
  return calibration;
}

}  // namespace rankcast
