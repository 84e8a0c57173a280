// fio's JSON reports.
#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <stdexcept>
#include <utility>

#include <fmt/core.h>

#include "base/error.hpp"
#include "base/quantity.hpp"
#include "calibrate/import/import.hpp"

namespace rankcast {
namespace {

constexpr Count kDeepQueue = 16;
constexpr Bytes kSaturatingBytesInFlight = 4 * kMiB;
constexpr Count kMostFioCount = 1 << 20;
constexpr std::size_t kMostFioJobs = 4096;
// These complete one request before the next, whatever iodepth says.
constexpr std::array<std::string_view, 7> kSynchronousEngines{"sync",    "psync", "vsync", "pvsync",
                                                              "pvsync2", "mmap",  "splice"};

struct FioJob {
  const Value* job;
  const Value* report;

  [[nodiscard]] const Value& option(std::string_view name) const {
    const Value* own = job->at("job options").find(name);
    return own != nullptr ? *own : report->at("global options").at(name);
  }
  [[nodiscard]] Count count(std::string_view name) const {
    return std::clamp<Count>(to_count(option(name)).value_or(1), 1, kMostFioCount);
  }
  [[nodiscard]] double number(std::string_view key) const { return to_number(job->at(key)).value_or(0); }
  [[nodiscard]] std::string name() const { return shown(job->at("jobname")); }

  /// What one process had in flight most of the time. A level of iodepth_level holds the depths below the next.
  [[nodiscard]] Count depth_reached() const {
    if (std::ranges::find(kSynchronousEngines, shown(option("ioengine"))) != kSynchronousEngines.end()) return 1;
    double percent = 0;
    for (Count level = 1; level < 64; level *= 2) {
      percent += to_number(job->at("iodepth_level").at(std::to_string(level))).value_or(0);
      if (percent > 50) return std::min(count("iodepth"), 2 * level - 1);
    }
    return count("iodepth");
  }

  /// Without group_reporting, fio lists each of a job's processes by itself.
  [[nodiscard]] Count processes() const {
    const auto is_clone = [&](const Value& other) {
      return other.at("jobname") == job->at("jobname") && other.at("groupid") == job->at("groupid");
    };
    return std::ranges::count_if(report->at("jobs").items(), is_clone) > 1 ? 1 : count("numjobs");
  }

  /// The jobs of one group start together, unless they are told to wait. Recent versions give the time.
  [[nodiscard]] bool ran_beside(const FioJob& other) const {
    if (number("job_start") <= 0 || other.number("job_start") <= 0) {
      return job->at("groupid") == other.job->at("groupid") && option("wait_for") == other.option("wait_for");
    }
    const auto length = [](const FioJob& each) {
      return std::max(to_number(each.job->at("read").at("runtime")).value_or(0),
                      to_number(each.job->at("write").at("runtime")).value_or(0));
    };
    return std::abs(number("job_start") - other.number("job_start")) < std::min(length(*this), length(other)) / 2;
  }
};

/// What jobs did at the same time, in one direction.
struct FioTotal {
  double bytes = 0, requests = 0, seconds = 0;
  Count queue_depth = 0;
};

struct FioLoad {
  std::size_t phase = 0;  // of the jobs that ran together
  bool small_blocks = false, reads = false;

  auto operator<=>(const FioLoad&) const = default;
};

void add_fio_doubt(std::string doubt, ImportedLog& findings) {
  if (std::ranges::find(findings.doubts, doubt) == findings.doubts.end()) findings.doubts.push_back(std::move(doubt));
}

void add_fio_job(const FioJob& job, std::size_t phase, std::map<FioLoad, FioTotal>& totals, ImportedLog& findings) {
  if (job.number("error") != 0) {
    findings.warnings.push_back(fmt::format("job {} failed; it is left out", job.name()));
    return;
  }
  if (!to_flag(job.option("direct")).value_or(false) && to_flag(job.option("buffered")).value_or(true))
    add_fio_doubt("it ran without direct=1, so it may have timed the page cache", findings);
  if (!job.option("rate").is_null() || !job.option("rate_iops").is_null())
    add_fio_doubt("its rate was limited by an option, so the drives may be faster", findings);
  for (const bool reads : {true, false}) {
    const Value& side = job.job->at(reads ? "read" : "write");
    const auto kib = positive_log_number(side.at("io_kbytes"));
    const auto requests = positive_log_number(side.at("total_ios"));
    const auto milliseconds = positive_log_number(side.at("runtime"));
    if (!kib || !requests || !milliseconds) continue;
    FioTotal& total = totals[{phase, *kib * kKiB / *requests < kSmallBlockBytes, reads}];
    total = {total.bytes + *kib * kKiB, total.requests + *requests, std::max(total.seconds, *milliseconds / 1000),
             std::min(total.queue_depth + job.depth_reached() * job.processes(), kMostFioCount)};
  }
}

/// The length of the JSON object that `text` opens with, or 0 if it is cut off.
std::size_t object_length(std::string_view text) {
  int depth = 0;
  bool quoted = false;
  for (std::size_t at = 0; at < text.size(); ++at) {
    if (text[at] == '\\') {
      ++at;
    } else if (text[at] == '"') {
      quoted = !quoted;
    } else if (!quoted && text[at] == '{') {
      ++depth;
    } else if (!quoted && text[at] == '}' && --depth == 0) {
      return at + 1;
    }
  }
  return 0;
}

Value settings_of_report(const Value& report) {
  Value settings = Value::list({report.at("global options")});
  for (const Value& job : report.at("jobs").items()) settings.push_back(job.at("job options"));
  return settings;
}

/// Notes and the other output formats stand around the reports. Under --status-interval, each repeats the last one
/// with larger totals.
std::vector<Value> fio_reports(const Log& log, ImportedLog& findings) {
  std::string_view rest = log.text;
  std::vector<Value> reports;
  bool damaged = false;
  while (!damaged && rest.find('{') != std::string_view::npos) {
    rest.remove_prefix(rest.find('{'));
    const std::string_view object = rest.substr(0, object_length(rest));
    rest.remove_prefix(object.size());
    if (!object.empty() && object.find("\"fio version\"") == std::string_view::npos) continue;
    try {
      Value report = parse_json(object);
      if (!reports.empty() && settings_of_report(reports.back()) == settings_of_report(report)) reports.pop_back();
      reports.push_back(std::move(report));
    } catch (const std::runtime_error&) {
      damaged = true;
    }
  }
  if (reports.empty()) {
    throw InputError({log.path, "", "", "this fio report is cut off or damaged",
                      "Run fio again with --output-format=json --output=FILE."});
  }
  if (damaged) findings.warnings.emplace_back("one of its reports is cut off; the whole ones are used");
  return reports;
}

std::map<FioLoad, FioTotal> fio_totals(const std::vector<Value>& reports, ImportedLog& findings) {
  std::map<FioLoad, FioTotal> totals;
  std::vector<FioJob> first_jobs;  // of each phase
  for (const Value& report : reports) {
    if (report.at("jobs").items().size() > kMostFioJobs) {
      findings.warnings.push_back(fmt::format("a report has over {} jobs; use group_reporting", kMostFioJobs));
      continue;
    }
    for (const Value& entry : report.at("jobs").items()) {
      const FioJob job{&entry, &report};
      const auto first = std::ranges::find_if(
          first_jobs, [&](const FioJob& each) { return each.report == &report && each.ran_beside(job); });
      const auto phase = static_cast<std::size_t>(first - first_jobs.begin());
      if (phase == first_jobs.size()) first_jobs.push_back(job);
      add_fio_job(job, phase, totals, findings);
    }
  }
  return totals;
}

}  // namespace

ImportedLog import_fio(const Log& log) {
  ImportedLog findings;
  std::map<std::size_t, double> small_requests_per_s;  // by phase
  Bytes most_in_flight = 0;                            // in large blocks
  for (const auto& [load, total] : fio_totals(fio_reports(log, findings), findings)) {
    const DiskAccess access{std::clamp<Bytes>(static_cast<Bytes>(total.bytes / total.requests), 1, kGiB),
                            total.queue_depth};
    // Many small requests at once find the drives' limit on requests, and say nothing of their rate in bytes.
    if (load.small_blocks && access.queue_depth >= kDeepQueue) {
      small_requests_per_s[load.phase] += total.requests / total.seconds;
      continue;
    }
    if (!load.small_blocks) most_in_flight = std::max(most_in_flight, access.block_bytes * access.queue_depth);
    const TransferWork work{load.reads ? Tier::nvme : Tier::locked, load.reads ? Tier::locked : Tier::nvme, total.bytes,
                            1, access};
    findings.samples.push_back({{work}, total.seconds});
  }
  if (!small_requests_per_s.empty()) {
    const auto most = std::ranges::max_element(small_requests_per_s, {}, [](const auto& each) { return each.second; });
    findings.facts.push_back({"nvme.kiops", most->second / 1000, Part::nvme});
  }
  constexpr const char* kAdvice = "for the rates that offload gets, run fio with bs=1M, ioengine=libaio and iodepth=32";
  if (most_in_flight == 0) {
    findings.warnings.push_back(fmt::format("its blocks are small, so it tells only of single requests; {}", kAdvice));
  } else if (most_in_flight < kSaturatingBytesInFlight) {
    findings.doubts.push_back(fmt::format("it had few requests in flight, so the drives may be faster; {}", kAdvice));
  }
  return findings;
}

}  // namespace rankcast
