#include "live/lease.hpp"

#include <thread>

#include "base/text.hpp"
#include "lowtide/error.hpp"

namespace lowtide::live {
namespace {

using job::Member;

/// Long enough for a searcher on a crowded machine.
constexpr Duration kLeaseTerm = std::chrono::seconds(3);
constexpr Duration kLeasePoll = std::chrono::milliseconds(50);

std::uint64_t word_after(Duration time) {
  return job::to_word(std::chrono::steady_clock::now() + time);
}

}  // namespace

Lease::Lease(Roster roster, job::ProcessId process, Duration length)
    : roster_(std::move(roster)), process_(process), request_{word_after({}), length} {
  std::optional<std::uint64_t> first_seen;
  for (bool taken = false;; std::this_thread::sleep_for(kLeasePoll)) {
    const bool has_row = roster_.with_row(process_, [&](const Member& member) {
      job::Inspection& inspection = member.row->inspection;
      until_ = inspection.lease;
      if (until_ > word_after({}) && until_ <= word_after(kLeaseTerm)) return;
      taken = move_to(inspection, word_after(kLeaseTerm));
      if (taken) inspection.request.store(request_);
    });
    if (taken || !has_row) return;
    if (first_seen.value_or(until_) != until_) {
      throw InvalidArgument(concat("process ", process_.pid,
                                   " is being searched for leaks already. Wait for that to end"));
    }
    first_seen = until_;
  }
}

Lease::~Lease() {
  try {
    roster_.with_row(process_, [&](const Member& member) {
      if (move_to(member.row->inspection, 0)) job::ring(member.row->doorbell);
    });
  } catch (const std::exception&) {
    return;  // It runs out by itself.
  }
}

bool Lease::move_to(job::Inspection& inspection, std::uint64_t until) {
  std::uint64_t expected = until_;
  if (!inspection.lease.compare_exchange_strong(expected, until)) return false;
  until_ = until;
  return true;
}

bool Lease::renew() {
  bool renewed = false;
  roster_.with_row(process_, [&](const Member& member) {
    renewed = until_ > word_after({}) && move_to(member.row->inspection, word_after(kLeaseTerm));
  });
  return renewed;
}

std::optional<Findings> Lease::findings() const {
  std::optional<job::LeakReply> reply;
  roster_.with_row(process_,
                   [&](const Member& member) { reply = member.row->inspection.reply.load(); });
  if (!reply || reply->number != request_.number) return std::nullopt;
  return decode(reply->findings.str());
}

}  // namespace lowtide::live
