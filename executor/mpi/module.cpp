// The only code that links MPI.
#include <algorithm>
#include <array>
#include <chrono>
#include <cstring>
#include <exception>
#include <stdexcept>
#include <thread>
#include <vector>

#include <mpi.h>

#include "executor/mpi.hpp"

namespace rankcast {
namespace {

/// MPI counts in an int.
constexpr std::int64_t kLongestMessage = 1 << 30;

void check_mpi(int status, const char* call) {
  if (status == MPI_SUCCESS) return;
  std::array<char, MPI_MAX_ERROR_STRING> text{};
  int length = 0;
  MPI_Error_string(status, text.data(), &length);
  throw std::runtime_error(std::string(call) + " failed: " + text.data());
}

void await_requests(std::span<MPI_Request> requests) {
  using std::chrono::microseconds;
  using std::chrono::nanoseconds;
  using std::chrono::steady_clock;
  constexpr nanoseconds kSpin = microseconds(20);
  constexpr nanoseconds kLongestNap = microseconds(500);
  const auto start = steady_clock::now();
  for (;;) {
    int done = 0;
    check_mpi(MPI_Testall(static_cast<int>(requests.size()), requests.data(), &done, MPI_STATUSES_IGNORE),
              "MPI_Testall");
    if (done != 0) return;
    // Naps grow with the wait, so that they add a bounded share to it.
    const nanoseconds waited = steady_clock::now() - start;
    if (waited > kSpin) std::this_thread::sleep_for(std::min(waited / 8, kLongestNap));
  }
}

class PostedMessages final : public MpiMessages {
 public:
  explicit PostedMessages(MPI_Comm ranks) : ranks_(ranks) {}

  void send(const void* data, std::int64_t bytes, int to) override {
    post(static_cast<const char*>(data), bytes, to, MPI_Issend, "MPI_Issend");
  }
  void receive(void* data, std::int64_t bytes, int from) override {
    post(static_cast<char*>(data), bytes, from, MPI_Irecv, "MPI_Irecv");
  }
  void finish() override { await_requests(requests_); }

 private:
  void post(auto* data, std::int64_t bytes, int peer, auto start, const char* name) {
    for (std::int64_t done = 0; done < bytes; done += kLongestMessage) {
      const int part = static_cast<int>(std::min(bytes - done, kLongestMessage));
      check_mpi(start(data + done, part, MPI_BYTE, peer, 0, ranks_, &requests_.emplace_back()), name);
    }
  }

  MPI_Comm ranks_;
  std::vector<MPI_Request> requests_;
};

class OwnedCommunicator final : public MpiCommunicator {
 public:
  explicit OwnedCommunicator(MPI_Comm ranks) : ranks_(ranks) {
    MPI_Comm_set_errhandler(ranks, MPI_ERRORS_RETURN);
    MPI_Comm_rank(ranks, &rank_);
    MPI_Comm_size(ranks, &size_);
  }
  OwnedCommunicator(const OwnedCommunicator&) = delete;
  OwnedCommunicator& operator=(const OwnedCommunicator&) = delete;

  ~OwnedCommunicator() override {
    // A rank that has failed must not wait here for the others: its launcher ends them.
    if (std::uncaught_exceptions() > 0) return;
    ranks_ == MPI_COMM_WORLD ? MPI_Finalize() : MPI_Comm_free(&ranks_);
  }

  [[nodiscard]] int rank() const override { return rank_; }
  [[nodiscard]] int size() const override { return size_; }

  [[nodiscard]] std::string library() const override {
    std::array<char, MPI_MAX_LIBRARY_VERSION_STRING> text{};
    int length = 0;
    MPI_Get_library_version(text.data(), &length);
    return {text.data(), std::strcspn(text.data(), ",\n")};
  }

  [[nodiscard]] std::unique_ptr<MpiCommunicator> subset(std::span<const int> members) const override {
    constexpr int kTagApartFromMessages = 1;
    MPI_Group all{};
    MPI_Group chosen{};
    MPI_Comm made{};
    check_mpi(MPI_Comm_group(ranks_, &all), "MPI_Comm_group");
    check_mpi(MPI_Group_incl(all, static_cast<int>(members.size()), members.data(), &chosen), "MPI_Group_incl");
    check_mpi(MPI_Comm_create_group(ranks_, chosen, kTagApartFromMessages, &made), "MPI_Comm_create_group");
    MPI_Group_free(&chosen);
    MPI_Group_free(&all);
    return std::make_unique<OwnedCommunicator>(made);
  }

  [[nodiscard]] std::unique_ptr<MpiCommunicator> on_this_machine() const override {
    MPI_Comm made{};
    check_mpi(MPI_Comm_split_type(ranks_, MPI_COMM_TYPE_SHARED, rank_, MPI_INFO_NULL, &made), "MPI_Comm_split_type");
    return std::make_unique<OwnedCommunicator>(made);
  }

  [[nodiscard]] std::unique_ptr<MpiMessages> messages() const override {
    return std::make_unique<PostedMessages>(ranks_);
  }
  [[nodiscard]] double maximum(double value) const override { return all_reduce(MPI_MAX, value); }
  [[nodiscard]] double sum(double value) const override { return all_reduce(MPI_SUM, value); }

 private:
  [[nodiscard]] double all_reduce(MPI_Op operation, double value) const {
    MPI_Request request{};
    check_mpi(MPI_Iallreduce(MPI_IN_PLACE, &value, 1, MPI_DOUBLE, operation, ranks_, &request), "MPI_Iallreduce");
    await_requests({&request, 1});
    return value;
  }

  MPI_Comm ranks_;
  int rank_ = 0, size_ = 0;
};

}  // namespace

MpiCommunicator* rankcast_start_mpi() {
  int provided = 0;
  check_mpi(MPI_Init_thread(nullptr, nullptr, MPI_THREAD_MULTIPLE, &provided), "MPI_Init_thread");
  if (provided < MPI_THREAD_MULTIPLE) throw std::runtime_error("this MPI library lacks MPI_THREAD_MULTIPLE");
  return new OwnedCommunicator(MPI_COMM_WORLD);
}

}  // namespace rankcast
