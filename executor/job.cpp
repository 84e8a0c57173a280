#include "executor/job.hpp"

#include <stdexcept>
#include <utility>

#include <dlfcn.h>
#include <fmt/core.h>

#include "base/error.hpp"
#include "executor/mpi.hpp"
#include "worker/launcher.hpp"

namespace rankcast {
namespace {

std::unique_ptr<MpiCommunicator> start_mpi(const std::string& module) {
  // Global, because MPI's own plug-ins look for its symbols there.
  void* const library = dlopen(module.c_str(), RTLD_NOW | RTLD_GLOBAL);
  void* const start = library == nullptr ? nullptr : dlsym(library, "rankcast_start_mpi");
  if (start == nullptr) {
    throw std::runtime_error(fmt::format(
        "several ranks need MPI, which could not be loaded ({}). Add its folder to LD_LIBRARY_PATH, or run one rank",
        dlerror()));
  }
  return std::unique_ptr<MpiCommunicator>(reinterpret_cast<decltype(&rankcast_start_mpi)>(start)());
}

void send_text(const MpiCommunicator& ranks, const std::string& bytes, Rank to) {
  const Count length = std::ssize(bytes);
  const auto messages = ranks.messages();
  messages->send(&length, sizeof length, to);
  messages->send(bytes.data(), length, to);
  messages->finish();
}

std::string receive_text(const MpiCommunicator& ranks, Rank from) {
  Count length = 0;
  const auto messages = ranks.messages();
  messages->receive(&length, sizeof length, from);
  messages->finish();
  std::string bytes(length, '\0');
  messages->receive(bytes.data(), length, from);
  messages->finish();
  return bytes;
}

}  // namespace

Job::Job(const std::string& mpi_module) {
  const LaunchedRank launched = launched_rank();
  if (launched.size <= 1) return;
  all_ = start_mpi(mpi_module);
  rank_ = all_->rank();
  size_ = all_->size();
  // An MPI that does not understand its launcher makes each process a job of its own, and reports no error.
  if (rank_ != launched.rank || size_ != launched.size) {
    throw InputError(
        {.problem = fmt::format("the launcher has started this process as rank {} of {}, but {} made it rank {} of {}",
                                launched.rank, launched.size, all_->library(), rank_, size_),
         .remedy =
             "Start the ranks with that MPI's own mpirun, or with srun and its --mpi option, such as --mpi=pmix"});
  }
  machine_ = all_->on_this_machine();
  local_rank_ = machine_->rank();
  local_size_ = machine_->size();
}

Job::~Job() = default;

std::string Job::share(const Group& group, std::string bytes) {
  if (rank_ != group.first) return receive_text(*all_, group.first);
  for (Rank index = 1; index < group.size; ++index) send_text(*all_, bytes, group.member(index));
  return bytes;
}

std::vector<std::string> Job::gather(std::string bytes) {
  if (rank_ != 0) {
    send_text(*all_, bytes, 0);
    return {};
  }
  std::vector<std::string> messages{std::move(bytes)};
  for (Rank from = 1; from < size_; ++from) messages.push_back(receive_text(*all_, from));
  return messages;
}

double Job::maximum(double value) { return all_ ? all_->maximum(value) : value; }

double Job::sum_on_machine(double value) { return machine_ ? machine_->sum(value) : value; }

}  // namespace rankcast
