#include "job/holders.hpp"

#include "base/text.hpp"
#include "lowtide/settings.hpp"

namespace lowtide::job {
namespace {

constexpr std::size_t kMostNamed = 8;
/// A message may reach a server's client, and later arguments may be secrets.
constexpr int kMostWords = 3;

struct Holder {
  Identity identity;
  std::size_t bytes = 0;
};

/// Plain ASCII, which is valid in whatever encoding the message is read.
std::string label_of(const Identity& identity) {
  std::istringstream words(identity.command.str());
  std::string command;
  std::string word;
  for (int count = 0; count < kMostWords && words >> word && !word.starts_with("--"); ++count) {
    command += count == 0 ? word : ' ' + word;
  }
  std::ranges::replace_if(command, [](char each) { return each < ' ' || each > '~'; }, '?');
  return concat("process ", identity.id.pid, " (",
                identity.rank >= 0 ? concat("rank ", identity.rank, ", ") : "", command, ')');
}

std::vector<Holder> find_holders(Group& group, std::uint64_t memory) REQUIRES(lock) {
  const std::vector<Member> members = group.enter().members();
  const bool whole = memory == kHostKey && group.sees_tree();
  std::map<ProcessId, Holder> holders;
  each_seat(members, memory, [&](const Seat& seat, const Member& member) {
    const std::optional<Identity> identity = identity_of(member);
    if (!identity) return;
    Holder& holder = holders.try_emplace(identity->id, Holder{*identity}).first->second;
    holder.bytes += bytes_in(whole ? seat.unwritten : seat.committed) +
                    excess(bytes_in(seat.promised), bytes_in(seat.cached));
  });
  for (const Glanced& each : whole ? group.glance(members) : Glance{}) {
    const ProcessId id = each.process.id;
    const auto [holder, unlisted] = holders.try_emplace(id, Holder{{.id = id}});
    if (unlisted)
      holder->second.identity.command = Command(short_command(static_cast<int>(id.pid)));
    holder->second.bytes += likely_share(each, group.last_sample());
  }
  std::vector<Holder> found;
  found.reserve(holders.size());
  for (const auto& [id, holder] : holders) found.push_back(holder);
  std::ranges::stable_sort(found, std::greater{}, &Holder::bytes);
  return found;
}

}  // namespace

std::string describe_holders(Group& group, std::uint64_t memory) {
  const std::vector<Holder> holders = find_holders(group, memory);
  std::string text;
  std::size_t rest = 0;
  for (std::size_t index = 0; index < holders.size(); ++index) {
    const auto& [identity, bytes] = holders[index];
    if (index >= kMostNamed) {
      rest += bytes;
    } else {
      text += concat(index == 0 ? "" : ", ", label_of(identity), " holds ", format_bytes(bytes));
    }
  }
  if (holders.size() <= kMostNamed) return text;
  return concat(text, ", and ", holders.size() - kMostNamed, " more hold ", format_bytes(rest));
}

}  // namespace lowtide::job
