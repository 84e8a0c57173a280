#include <algorithm>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <optional>
#include <thread>

#include <fmt/core.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "base/error.hpp"
#include "base/system_figures.hpp"
#include "base/text_file.hpp"
#include "executor/self_check/self_check.hpp"
#include "executor/worker.hpp"
#include "executor/worker/requests.hpp"
#include "worker/launcher.hpp"

namespace rankcast {
namespace {

Value read_request(const std::string& folder) {
  Value request = parse_json(read_text_file(folder + kRequestFile));
  if (request.at("format") != Value(kWorkerFormat)) {
    throw std::runtime_error(fmt::format("this worker reads requests of format {}, not {}; install rankcast again",
                                         kWorkerFormat, to_json(request.at("format"))));
  }
  return request;
}

/// A launcher may have bound each rank to cores of its own, or left all cores to all.
int threads_for(const Value& request, const Job& job) {
  if (const Count threads = request.at("threads").as_integer(); threads > 0) return static_cast<int>(threads);
  return std::clamp(static_cast<int>(std::thread::hardware_concurrency()) / job.local_size(), 1, usable_cores());
}

/// No figure from an accelerator is reported unless its kernels have just been seen to work.
void check_backend(const Worker& worker) {
  if (worker.backend.memory().device_is_host) return;
  worker.status.report("the self-check");
  const Value report = self_check(worker.backend, worker.job, true);
  for (const Value& check : report.at("checks").items()) {
    if (check.at("passed").as_bool()) continue;
    const Value& failure = check.at("failure");
    throw std::runtime_error(fmt::format("{} failed its self-check{}; see rankcast run --self-check",
                                         check.at("name").as_text(),
                                         failure.is_text() ? fmt::format(" ({})", failure.as_text()) : ""));
  }
}

Value serve_request(const Worker& worker, const Value& request) {
  const std::string& kind = request.at("kind").as_text();
  if (kind == "self_check") {
    worker.status.report("the self-check");
    return self_check(worker.backend, worker.job, false);
  }
  check_backend(worker);
  worker.backend.start_measuring();
  Value answer;
  if (kind == "train") answer = serve_training(worker, request);
  if (kind == "probe") answer = serve_probes(worker, request);
  if (answer.is_null()) throw std::runtime_error(fmt::format("this worker knows no request '{}'", kind));
  Value warnings = Value::list(answer.at("warnings").items());
  const Value description = worker.backend.describe();
  for (const Value& warning : description.at("warnings").items()) warnings.push_back(warning);
  answer["warnings"] = warnings;
  return answer;
}

void publish_answers(const Worker& worker, const Value& answer) {
  worker.status.report("collecting the results", true);
  Value ranks = Value::list();
  for (const std::string& text : worker.job.gather(to_json(answer))) ranks.push_back(parse_json(text));
  if (worker.job.rank() != 0) return;
  const Value result =
      Value::object({{"format", kWorkerFormat}, {"backend", worker.backend.describe()}, {"ranks", ranks}});
  write_text_file(worker.folder + kResultFile, to_json(result));
}

}  // namespace

void Worker::announce(const Value& event) const {
  if (job.rank() == 0) std::ofstream(folder + kEventsFile, std::ios::app) << to_json(event) + '\n';
}

int worker_main(int argc, char** argv, BackendFactory make_backend) {
  if (argc != 2) {
    std::fputs("This program is started by rankcast; see rankcast run --help\n", stderr);
    return 2;
  }
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  const std::string folder = argv[1];
  // These outlive the handler below: after a failure, their destructors could wait for other ranks for ever.
  std::optional<StatusFile> status;
  std::optional<Job> job;
  std::unique_ptr<Backend> backend;
  try {
    status.emplace(folder, launched_rank().rank);
    const Value request = read_request(folder);
    status->report(kStartingMpi, true);
    job.emplace(request.at("mpi_module").as_text());
    status->report("starting the backend");
    backend = make_backend(*job, {threads_for(request, *job)});
    const Worker worker{*job, *backend, *status, folder};
    publish_answers(worker, serve_request(worker, request));
    job->barrier();
    status->end(WorkerStatus::State::finished);
    return 0;
  } catch (const std::exception& error) {
    const bool bad_input = dynamic_cast<const InputError*>(&error) != nullptr;
    if (status) status->end(bad_input ? WorkerStatus::State::bad_input : WorkerStatus::State::failed, error.what());
    if (!status) std::fprintf(stderr, "%s\n", error.what());
    std::_Exit(1);
  }
}

}  // namespace rankcast
