// Starts the worker that measures with the user's own PyTorch (python/rankcast_torch).
#pragma once

#include <functional>
#include <optional>
#include <string>

#include "worker/workers.hpp"

namespace rankcast {

struct TorchOptions {
  std::string python;                  // a path, or a name on the PATH; empty: the user's usual one
  std::optional<BackendKind> backend;  // default: CUDA where PyTorch finds a GPU
  int threads = 0;                     // of each rank; 0: an equal share of the cores
  double patience_s = 120;             // a probe or a job that gets nothing done for this long is ended
};

class TorchWorker {
 public:
  /// Asks PyTorch what it finds. Throws InputError, with the remedy, where Python, PyTorch or a GPU is missing.
  explicit TorchWorker(const TorchOptions& options);

  [[nodiscard]] BackendKind backend() const { return workers_.backend; }
  /// How many ranks this machine can really run: one on each GPU, or on each core but at least two.
  [[nodiscard]] Rank most_ranks() const;
  [[nodiscard]] bool has_bf16() const { return has_bf16_; }
  [[nodiscard]] const std::string& python() const { return workers_.python; }

  /// As run_workers. All answers come as events.
  void serve(Value request, Rank ranks, const std::function<void(const Value& event)>& on_event) const;

 private:
  WorkerOptions workers_;
  double patience_s_;
  Rank gpus_ = 0;
  bool has_bf16_ = true;
};

}  // namespace rankcast
