#include "program/communicators.hpp"

#include <algorithm>

#include <boost/pending/disjoint_sets.hpp>

namespace rankcast {
namespace {

/// The group that `program` would use if its rank were member `index` of `group`.
GroupId like_group(const Program& program, const Group& group, Rank index) {
  const auto found = std::ranges::find_if(program.groups, [&](const Group& other) {
    if (other.role != group.role || other.size != group.size) return false;
    return is_link(group.role) ? other.member(index) == program.rank : other.stride == group.stride;
  });
  return found == program.groups.end() ? kNone : static_cast<GroupId>(found - program.groups.begin());
}

std::vector<CommunicatorMember> partners_in(const ProgramSet& program_set, const Group& group) {
  std::vector<CommunicatorMember> partners;
  std::vector<bool> seen(program_set.programs.size());
  for (Rank index = 0; index < group.size; ++index) {
    const std::int32_t program = program_set.program_of_rank.at(group.member(index));
    if (seen[program] && !is_link(group.role)) continue;
    seen[program] = true;
    partners.push_back({program, like_group(program_set.programs[program], group, index)});
  }
  return partners;
}

}  // namespace

Communicators find_communicators(const ProgramSet& program_set) {
  std::vector<CommunicatorMember> all;
  std::vector<std::size_t> first_member;  // by program
  for (std::int32_t program = 0; program < std::ssize(program_set.programs); ++program) {
    first_member.push_back(all.size());
    for (GroupId group = 0; group < std::ssize(program_set.programs[program].groups); ++group)
      all.push_back({program, group});
  }

  boost::disjoint_sets_with_storage<> sets(all.size());
  std::vector<std::vector<CommunicatorMember>> absentees(all.size());
  for (std::size_t member = 0; member < all.size(); ++member) {
    for (const CommunicatorMember& partner :
         partners_in(program_set, program_set.programs[all[member].program].groups[all[member].group])) {
      if (partner.group == kNone) {
        absentees[member].push_back(partner);
      } else {
        sets.union_set(member, first_member[partner.program] + partner.group);
      }
    }
  }

  Communicators communicators;
  communicators.of_group.resize(program_set.programs.size());
  std::vector<CommunicatorId> communicator_of_set(all.size(), kNone);
  for (std::size_t member = 0; member < all.size(); ++member) {
    CommunicatorId& communicator = communicator_of_set[sets.find_set(member)];
    if (communicator == kNone) {
      communicator = static_cast<CommunicatorId>(communicators.members.size());
      communicators.members.emplace_back();
    }
    std::vector<CommunicatorMember>& members = communicators.members[communicator];
    members.push_back(all[member]);
    for (const CommunicatorMember& absentee : absentees[member]) {
      if (std::ranges::find(members, absentee) == members.end()) members.push_back(absentee);
    }
    communicators.of_group[all[member].program].push_back(communicator);
  }
  return communicators;
}

}  // namespace rankcast
