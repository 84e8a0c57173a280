#include "worker/torch_worker.hpp"

#include <algorithm>
#include <filesystem>
#include <utility>

#include <fmt/core.h>
#include <unistd.h>

#include "base/error.hpp"
#include "base/system_figures.hpp"
#include "base/text_file.hpp"
#include "worker/launcher.hpp"
#include "worker/process.hpp"

namespace rankcast {
namespace {

/// Links are left as they are: a virtual environment's Python is one.
std::string python_file(const std::string& given) {
  const std::string name = given.empty() ? users_python() : given;
  std::string path = name.find('/') == std::string::npos ? find_on_path(name) : path_from("", name);
  if (is_folder(path)) path += "/bin/python";
  if (!name.empty() && is_file(path) && access(path.c_str(), X_OK) == 0) return std::filesystem::absolute(path);
  throw InputError({.key = "--python",
                    .value = name,
                    .problem = name.empty() ? "there is no Python on the PATH" : "there is no such program",
                    .remedy = "Name the Python that you train with, such as .venv/bin/python"});
}

}  // namespace

TorchWorker::TorchWorker(const TorchOptions& options)
    : workers_{.threads = options.threads, .python = python_file(options.python)}, patience_s_(options.patience_s) {
  Value found;
  serve(Value::object({{"kind", "describe"}, {"cuda", options.backend != BackendKind::cpu}}), launched_rank().size,
        [&](const Value& event) { found = event; });
  gpus_ = static_cast<Rank>(found.at("gpus").as_integer());
  has_bf16_ = found.at("bf16").as_bool();
  workers_.backend = options.backend.value_or(gpus_ > 0 ? BackendKind::cuda : BackendKind::cpu);
  if (workers_.backend == BackendKind::cpu || gpus_ > 0) return;
  throw InputError(
      {.key = "--backend",
       .value = "cuda",
       .problem = fmt::format("the PyTorch of {} finds no GPU ({})", python(), found.at("why_no_gpu").as_text()),
       .remedy = "Check nvidia-smi and that this PyTorch is a CUDA build, or use --backend cpu"});
}

Rank TorchWorker::most_ranks() const { return backend() == BackendKind::cuda ? gpus_ : std::max(usable_cores(), 2); }

void TorchWorker::serve(Value request, Rank ranks, const std::function<void(const Value&)>& on_event) const {
  request["backend"] = name_of(backend());
  request["cores"] = usable_cores();
  request["patience_s"] = patience_s_;
  run_workers(workers_, ranks, std::move(request), on_event);
}

}  // namespace rankcast
