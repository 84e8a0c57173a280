#include "program/check/site.hpp"

#include <fmt/core.h>

namespace rankcast {

std::string describe_site(const Site& site) {
  const OpBlock& block = site.program->blocks[site.call->block];
  std::string where = fmt::format("rank {}, {}", site.program->rank, name_of(site.phase));
  if (block.section == Section::step) where += ", optimizer step";
  if (block.section == Section::forward || counted_as(block.section) == Section::backward) {
    where += fmt::format(", {} of micro-batch {}", name_of(block.section), site.call->micro_batch);
  }
  return fmt::format("{}, op {} ({}, {} stream)", where, site.op - block.ops.data(),
                     describe_op(*site.program, *site.op), site.program->stream_name(site.op->stream));
}

}  // namespace rankcast
