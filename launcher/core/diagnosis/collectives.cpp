#include "dlrun/diagnosis/collectives.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <unordered_map>

#include "dlrun/base/text.hpp"

namespace dlrun {
namespace {

// Records further behind than this have no calls in common with the foremost.
constexpr std::int64_t kComparedCalls = 4096;

// In the other operations, such as all-to-all and gathers, members may rightly bring different tensors.
Collective comparable(Collective call) {
  if (is_among_words(call.operation, "all_reduce broadcast reduce _all_gather_base _reduce_scatter_base")) return call;
  return {call.operation};
}

std::string name_group(const GroupRecord& record) {
  const std::string name = record.name.substr(record.name.find(':') + 1, 40);
  return name == "0" ? "" : " of group " + printable(name);
}

std::int64_t first_number(const GroupRecord& record) { return record.queued - std::ssize(record.calls) + 1; }

// For each of the last numbers, whether two members disagree about it.
std::vector<std::int64_t> find_disputed_numbers(const ProcessGroup& group) {
  constexpr int kUnseen = -1;
  constexpr int kDisputed = -2;
  std::int64_t last = 0;
  for (const auto& [rank, record] : group.members) last = std::max(last, record->queued);
  std::map<Collective, int> ids;
  std::vector<int> seen;  // From the last number backwards.
  std::vector<int> own_ids;
  for (const auto& [rank, record] : group.members) {
    own_ids.clear();
    for (const Collective& kind : record->kinds) {
      own_ids.push_back(ids.try_emplace(comparable(kind), ids.size()).first->second);
    }
    std::int64_t back = last - first_number(*record);
    if (back >= kComparedCalls) continue;
    if (back >= std::ssize(seen)) seen.resize(back + 1, kUnseen);
    for (const int call : record->calls) {
      int& id = seen[back--];
      if (call < 0 || call >= std::ssize(own_ids)) continue;
      id = id == kUnseen || id == own_ids[call] ? own_ids[call] : kDisputed;
    }
  }
  std::vector<std::int64_t> numbers;
  for (auto back = std::ssize(seen); back-- > 0;) {
    if (seen[back] == kDisputed) numbers.push_back(last - back);
  }
  return numbers;
}

Mismatch describe_mismatch(const ProcessGroup& group, std::int64_t number) {
  Mismatch mismatch{.place = fmt::format("collective number {}{}", number, name_group(*group.members[0].record))};
  std::map<Collective, std::vector<const RankEvidence*>> by_call;
  for (const auto& [rank, record] : group.members) {
    if (const Collective* call = find_call(*record, number)) by_call[comparable(*call)].push_back(rank);
  }
  for (auto& [call, ranks] : by_call) mismatch.parties.push_back({call, std::move(ranks)});
  std::ranges::sort(mismatch.parties, {},
                    [](const auto& party) { return std::pair(-std::ssize(party.ranks), party.ranks[0]->rank); });
  return mismatch;
}

}  // namespace

bool ProcessGroup::may_include(int rank) const {
  if (membership == nullptr || membership->stride <= 0) return true;
  const std::int64_t offset = std::int64_t{rank} - membership->first;
  return offset >= 0 && offset % membership->stride == 0 && offset / membership->stride < membership->size;
}

std::vector<ProcessGroup> line_up(const std::vector<RankEvidence>& ranks) {
  std::vector<ProcessGroup> groups;
  std::unordered_map<std::string_view, std::size_t> by_name;
  for (const RankEvidence& rank : ranks) {
    for (const GroupRecord& record : rank.groups) {
      if (record.finished < 0 || record.queued < record.finished) continue;
      const std::size_t index = by_name.try_emplace(record.name, groups.size()).first->second;
      ProcessGroup& group = index < groups.size() ? groups[index] : groups.emplace_back();
      group.members.push_back({&rank, &record});
      if (record.size > 0) group.membership = &record;
    }
  }
  // Ranks that have made separate worlds use one name for several groups.
  std::erase_if(groups, [](const ProcessGroup& group) {
    return group.membership != nullptr && std::ssize(group.members) > group.membership->size;
  });
  return groups;
}

const Collective* find_call(const GroupRecord& record, std::int64_t number) {
  if (number < first_number(record) || number > record.queued) return nullptr;
  const int kind = record.calls[number - first_number(record)];
  return kind >= 0 && kind < std::ssize(record.kinds) ? &record.kinds[kind] : nullptr;
}

std::string name_call(const GroupRecord& record, std::int64_t number) {
  const Collective* call = find_call(record, number);
  return fmt::format("{} number {}{}", call != nullptr ? printable(call->operation, 60) : "collective", number,
                     name_group(record));
}

std::string Mismatch::describe(const Party& party) const {
  std::string text = party.call.operation;
  const auto differs_in = [&](const auto field) {
    return std::ranges::any_of(parties, [&](const Party& other) {
      return other.call.operation == party.call.operation && other.call.*field != party.call.*field;
    });
  };
  if (differs_in(&Collective::elements)) text += " of " + counted(party.call.elements, "element");
  if (differs_in(&Collective::type)) text += " of type " + party.call.type;
  return printable(text, 200);
}

std::optional<Mismatch> find_mismatch(const std::vector<ProcessGroup>& groups) {
  std::optional<Mismatch> past;
  for (const ProcessGroup& group : groups) {
    const auto numbers = find_disputed_numbers(group);
    if (numbers.empty()) continue;
    const auto got_no_further = [&](const GroupMember& member) {
      return member.record->queued == numbers.back() || member.record->finished < numbers.back();
    };
    const bool is_current = std::ranges::any_of(group.members, got_no_further);
    if (!is_current && past) continue;
    past = describe_mismatch(group, numbers.front());
    past->is_current = is_current;
    if (is_current) break;
  }
  return past;
}

}  // namespace dlrun
