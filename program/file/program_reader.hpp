// Builds one program from its lines. Whatever it accepts refers only to entries that exist.
#pragma once

#include <deque>
#include <memory>
#include <string>
#include <unordered_map>
#include <vector>

#include "program/file/record.hpp"

namespace rankcast::file {

class ProgramReader {
 public:
  /// `opening` is the program's own line, and `ranks` the size of the job.
  ProgramReader(Record& opening, Rank ranks, bool recorded);

  /// `kind` is the line's first key.
  void add(std::string_view kind, Record& line);
  Program finish();

 private:
  void add_module(Record& line);
  void add_group(Record& line);
  void add_buffer(Record& line);
  void add_call(Record& line);
  void add_op(std::string_view kind, Record& line);
  /// Sets the kind, subject and detail.
  void read_action(std::string_view kind, Record& line, Op& op);
  void read_kernel(Record& line, Op& op);
  void read_operands(Record& line, Op& op);
  Operand operand_of(Json value);
  [[nodiscard]] Stream stream_of(std::string_view key, Json value) const;
  ModuleId module_in(Record& line) const;
  EventId event_of(std::string_view key, const Json& value);
  StringId string_in(Record& line, std::string_view key);

  Program program_;
  Rank ranks_;
  bool recorded_;
  std::vector<Module> modules_;
  std::vector<int> depths_;  // by module
  std::shared_ptr<std::deque<std::string>> strings_;
  std::unordered_map<std::string_view, StringId> string_ids_;
  std::unordered_map<Count, EventId> events_;  // by their numbers in the file
};

}  // namespace rankcast::file
