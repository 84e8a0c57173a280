#include <algorithm>
#include <array>
#include <span>

#include <fmt/core.h>

#include "program/check.hpp"
#include "program/check/deadlock.hpp"
#include "program/check/site.hpp"
#include "program/communicators.hpp"

namespace rankcast {
namespace {

/// What the members of a collective must agree on.
struct Signature {
  CollectiveKind kind = CollectiveKind::all_reduce;
  DType dtype = DType::fp32;
  Count elements = 0;  // of each row, where the rows are counted at run time
  bool maximum = false;
  Rank root = 0;
  bool operator==(const Signature&) const = default;
};

Signature signature_of(const Site& site) {
  const Collective& collective = site.program->collectives[site.op->subject];
  const Operand& input = site.program->operands_of(*site.op)[0];
  return {collective.kind == CollectiveKind::receive ? CollectiveKind::send : collective.kind, input.dtype,
          collective.sent == kNone ? input.elements.scale : collective.row_elements, collective.maximum,
          collective.root};
}

std::string describe_call(const Site& site) {
  const Signature signature = signature_of(site);
  return fmt::format("{} on \"{}\" ({} {}, root {}{})", describe_site(site),
                     describe_buffer(*site.program, site.program->operands_of(*site.op)[0].buffer), signature.elements,
                     name_of(signature.dtype), signature.root, signature.maximum ? ", maximum" : "");
}

/// By group.
std::vector<std::vector<Site>> collectives_of(const Program& program, Phase phase) {
  std::vector<std::vector<Site>> calls(program.groups.size());
  for_each_site(program, phase, [&](const Site& site) {
    if (site.op->kind == OpKind::collective) calls[program.collectives[site.op->subject].group].push_back(site);
  });
  return calls;
}

std::string find_mismatch(std::span<const Site> one, Rank one_rank, std::span<const Site> other, Rank other_rank,
                          bool recorded) {
  // Stages are recorded apart, each with stand-ins for the others, so only the number of calls has to agree.
  const auto agree = [&](const Site& left, const Site& right) {
    return recorded || signature_of(left) == signature_of(right);
  };
  const auto [mine, theirs] = std::ranges::mismatch(one, other, agree);
  if (mine == one.end() && theirs == other.end()) return {};
  if (mine != one.end() && theirs != other.end()) {
    return fmt::format("mismatched collectives: {} meets {}", describe_call(*mine), describe_call(*theirs));
  }
  return fmt::format("mismatched collectives: {} has no counterpart on rank {}",
                     describe_call(mine == one.end() ? *theirs : *mine), mine == one.end() ? one_rank : other_rank);
}

void match_collectives(const ProgramSet& program_set, const Communicators& communicators, Phase phase,
                       std::vector<std::string>& faults) {
  std::vector<std::vector<std::vector<Site>>> calls;
  calls.reserve(program_set.programs.size());
  for (const Program& program : program_set.programs) calls.push_back(collectives_of(program, phase));
  const auto calls_of = [&](const CommunicatorMember& member) {
    return member.group == kNone ? std::span<const Site>() : calls[member.program][member.group];
  };
  for (const std::vector<CommunicatorMember>& members : communicators.members) {
    for (const CommunicatorMember& member : members) {
      std::string fault =
          find_mismatch(calls_of(members[0]), program_set.programs[members[0].program].rank, calls_of(member),
                        program_set.programs[member.program].rank, program_set.header.recorded);
      if (fault.empty()) continue;
      faults.push_back(std::move(fault));
      break;
    }
  }
}

}  // namespace

std::vector<std::string> check_programs(const ProgramSet& program_set) {
  std::vector<std::string> faults;
  for (const Program& program : program_set.programs) {
    const std::vector<std::string> own = check_program(program, program_set.header.recorded);
    faults.insert(faults.end(), own.begin(), own.end());
  }
  if (!faults.empty()) return faults;

  const Communicators communicators = find_communicators(program_set);
  constexpr std::array kTimedPhase{Phase::steady_step};
  const auto phases = program_set.header.recorded ? std::span<const Phase>(kTimedPhase) : kCheckedPhases;
  for (const Phase phase : phases) {
    if (faults.empty()) match_collectives(program_set, communicators, phase, faults);
  }
  if (!faults.empty()) return faults;
  if (std::string deadlock = find_deadlock(program_set, communicators, phases); !deadlock.empty())
    faults.push_back(std::move(deadlock));
  return faults;
}

}  // namespace rankcast
