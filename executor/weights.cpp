#include "executor/weights.hpp"

#include <algorithm>
#include <cerrno>
#include <cmath>
#include <limits>
#include <span>
#include <stdexcept>
#include <system_error>

#include <fcntl.h>
#include <fmt/core.h>
#include <unistd.h>

#include "base/text_file.hpp"

namespace rankcast {
namespace {

struct PieceHeader {
  TensorSlice slice;
  Count first = 0, elements = 0;
};

template <class T>
std::string_view bytes_of(std::span<const T> items) {
  return {reinterpret_cast<const char*>(items.data()), items.size_bytes()};
}

template <class T>
T take_front(std::string_view& message) {
  T item{};
  message.copy(reinterpret_cast<char*>(&item), sizeof item);
  message.remove_prefix(sizeof item);
  return item;
}

/// Has no name until it is complete, where the file system allows that, so that an interrupted run leaves nothing.
class WholeFile {
 public:
  explicit WholeFile(const std::string& path) : path_(path), draft_(fmt::format("{}.{}.part", path, getpid())) {
    descriptor_ = open(path_from(folder_of(path), ".").c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, 0666);
    nameless_ = descriptor_ >= 0;
    if (!nameless_) descriptor_ = open(draft_.c_str(), O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, 0666);
    require(descriptor_ >= 0);
  }
  WholeFile(const WholeFile&) = delete;
  WholeFile& operator=(const WholeFile&) = delete;
  ~WholeFile() {
    close(descriptor_);
    unlink(draft_.c_str());
  }

  void append(std::string_view bytes) const {
    while (!bytes.empty()) {
      const ssize_t written = write(descriptor_, bytes.data(), bytes.size());
      require(written > 0);
      bytes.remove_prefix(written);
    }
  }

  void publish() const {
    const std::string self = fmt::format("/proc/self/fd/{}", descriptor_);
    require(!nameless_ || linkat(AT_FDCWD, self.c_str(), AT_FDCWD, draft_.c_str(), AT_SYMLINK_FOLLOW) == 0);
    require(rename(draft_.c_str(), path_.c_str()) == 0);
  }

 private:
  void require(bool success) const {
    if (!success) throw std::system_error(errno, std::generic_category(), "cannot write " + path_);
  }

  std::string path_, draft_;
  int descriptor_ = -1;
  bool nameless_ = false;
};

std::string safetensors_header(const Scenario& scenario, Count steps) {
  Value header = Value::object({{"__metadata__", Value::object({{"format", "pt"}, {"rankcast_format", "1"}})}});
  Bytes end = 0;
  const auto add = [&](const std::string& name, const char* dtype, const std::vector<Count>& shape) {
    Bytes bytes = 4;
    for (const Count extent : shape) bytes *= extent;
    header[name] = Value::object(
        {{"dtype", dtype}, {"shape", Value::list_of(shape)}, {"data_offsets", Value::list({end, end + bytes})}});
    end += bytes;
  };
  const Architecture& model = *scenario.model;
  for (const Parameter& parameter : model.parameters) {
    if (!parameter.trainable) continue;
    add(fmt::format("{}.{}", path_of(model.modules, parameter.module), parameter.name), "F32", parameter.shape);
  }
  add("tokens", "I32", {steps, scenario.global_batch(), scenario.seq_len});

  std::string text = to_json(header);
  text.resize(round_up(std::ssize(text), 8), ' ');
  const std::uint64_t length = text.size();
  return std::string(bytes_of(std::span(&length, 1))) + text;
}

void append_tokens(const WholeFile& file, Backend& backend, const Scenario& scenario, const TrainingOptions& options) {
  const Count batch = scenario.global_batch();
  const kernel::DrawTokens draw{.batch = batch,
                                .length = scenario.seq_len,
                                .seq_len = scenario.seq_len,
                                .vocab = scenario.model->vocab,
                                .global_batch = batch};
  std::vector<std::int32_t> tokens(batch * scenario.seq_len);
  for (Count step = 0; step < options.steps; ++step) {
    backend.launch(Stream::host, {draw,
                                  {{tokens.data(), DType::int32, std::ssize(tokens)}},
                                  {options.seed, step, options.repeat_batch ? 0 : step}});
    file.append(bytes_of<std::int32_t>(tokens));
  }
}

}  // namespace

std::string pack_parameter(Interpreter& interpreter, ParameterId parameter) {
  std::string message;
  for (const WeightLocation& location : interpreter.program().weights) {
    if (location.parameter != parameter) continue;
    const std::vector<float> values = interpreter.read(location.values);
    const PieceHeader header{location.slice, location.first, std::ssize(values)};
    message.append(bytes_of(std::span(&header, 1))).append(bytes_of<float>(values));
  }
  return message;
}

AssembledParameter assemble_parameter(Count elements, const std::vector<std::string>& messages) {
  AssembledParameter whole{std::vector(elements, std::numeric_limits<float>::quiet_NaN()), elements};
  std::vector<bool> seen(elements);
  for (std::string_view message : messages) {
    while (!message.empty()) {
      const auto header = take_front<PieceHeader>(message);
      for (Count local = 0; local < header.elements; ++local) {
        const auto value = take_front<float>(message);
        const Count index = header.slice.locate(header.first + local);
        if (index >= elements) continue;
        if (seen[index]) whole.disagreement = std::max(whole.disagreement, std::abs(value - whole.values[index]));
        if (!seen[index]) --whole.missing;
        seen[index] = true;
        whole.values[index] = value;
      }
    }
  }
  return whole;
}

void dump_training(Interpreter& interpreter, Backend& backend, Job& job, const Scenario& scenario,
                   const TrainingOptions& options) {
  std::optional<WholeFile> file;
  if (job.rank() == 0) {
    file.emplace(options.dump_path);
    file->append(safetensors_header(scenario, options.steps));
  }
  const std::vector<Parameter>& parameters = scenario.model->parameters;
  for (ParameterId id = 0; id < std::ssize(parameters); ++id) {
    if (!parameters[id].trainable) continue;
    const std::vector<std::string> pieces = job.gather(pack_parameter(interpreter, id));
    if (!file) continue;
    const AssembledParameter whole = assemble_parameter(parameters[id].elements(), pieces);
    if (whole.missing > 0) throw std::logic_error("the plan does not say where all of its weights are");
    file->append(bytes_of<float>(whole.values));
  }
  if (!file) return;
  append_tokens(*file, backend, scenario, options);
  file->publish();
}

}  // namespace rankcast
