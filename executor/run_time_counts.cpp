#include "executor/run_time_counts.hpp"

#include <numeric>
#include <stdexcept>
#include <utility>

namespace rankcast {

RunTimeCounts::RunTimeCounts(const Program& program)
    : slot_count_(program.slot_count), values_(program.counts.size() * program.slot_count) {}

void RunTimeCounts::define(CountsId counts, std::vector<Count> values) {
  values_[counts * slot_count_ + slot_] = std::move(values);
}

const std::vector<Count>& RunTimeCounts::values_of(CountsId counts) const {
  const std::vector<Count>& values = values_[counts * slot_count_ + slot_];
  if (values.empty()) throw std::logic_error("a size depends on counts that have not been read");
  return values;
}

Count RunTimeCounts::factor(CountsId counts) const {
  if (counts == kNone) return 1;
  const std::vector<Count>& values = values_of(counts);
  return std::accumulate(values.begin(), values.end(), Count{0});
}

std::vector<Count> RunTimeCounts::expert_rows(const kernel::GroupedMatmul& matmul) const {
  std::vector<Count> rows(matmul.groups, 0);
  const CountsId split = matmul.split != kNone ? matmul.split : matmul.rows.counts;
  // A single count is a capacity that all experts share.
  if (split == kNone || values_of(split).size() == 1) {
    rows.assign(rows.size(), resolve(matmul.rows) / matmul.groups);
    return rows;
  }
  const std::vector<Count>& values = values_of(split);
  for (std::size_t index = 0; index < values.size(); ++index) rows[index % rows.size()] += values[index];
  return rows;
}

void RunTimeCounts::resolve(Launch& launch) const {
  if (auto* matmul = std::get_if<kernel::Matmul>(&launch.kernel)) {
    matmul->m = resolve(matmul->m);
    matmul->k = resolve(matmul->k);
  } else if (auto* grouped = std::get_if<kernel::GroupedMatmul>(&launch.kernel)) {
    launch.expert_rows = expert_rows(*grouped);
    grouped->rows = resolve(grouped->rows);
  } else if (auto* assign = std::get_if<kernel::AssignSlots>(&launch.kernel)) {
    assign->capacity = resolve(assign->capacity);
  }
}

std::vector<Count> RunTimeCounts::per_member(CountsId counts, Rank members, Count row_elements) const {
  if (counts == kNone) return {};
  const std::vector<Count>& values = values_of(counts);
  std::vector<Count> elements(members, 0);
  for (std::size_t index = 0; index < values.size(); ++index) {
    elements[index * members / values.size()] += values[index] * row_elements;
  }
  return elements;
}

}  // namespace rankcast
