// Finds uses of memory that nothing orders: by two streams, or by a stream and the host.
//
// Only queued work can race, since a late stream's work runs when the host waits for it. The host's
// accesses are caught by protecting the pinned pages that queued work uses.
#include <sys/mman.h>

#include <csignal>
#include <ranges>
#include <sstream>

#include "machine.hpp"

namespace standin {
namespace {

struct sigaction earlier_handler;

std::string describe(const Operation& operation, const Use& use) {
  std::ostringstream text;
  text << operation.name << (use.writes ? " writes " : " reads ") << use.size << " bytes at "
       << reinterpret_cast<void*>(use.start);
  return text.str();
}

bool is_pinned(const Use& use) { return use.regions[0]->kind == Region::Kind::pinned; }

Address page_of(Address address) { return address - address % host_page(); }

void protect(Address from, Address to, int protection) {
  mprotect(reinterpret_cast<void*>(page_of(from)), to - page_of(from), protection);
}

/// Visits the queued uses of the pages under [from, to).
void for_uses_near(Address from, Address to, const auto& visit) {
  for (const auto& stream : machine().busy)
    for (const Operation& operation : stream->queue)
      for (const Use& use : operation.uses)
        if (use.overlaps(page_of(from), round_up(to, host_page()))) visit(operation, use);
}

void guard(const Use& use) { protect(use.start, use.end(), use.writes ? PROT_NONE : PROT_READ); }

/// A page that the host may not even read may hold a neighbour that it may. That access opens the
/// page, so a later race on it goes unseen.
bool explain_fault(Address address) {
  const std::scoped_lock lock(machine().mutex);
  const auto region = region_at(address);
  if (!region || region->kind != Region::Kind::pinned) return false;
  bool may_have_read = false;
  for_uses_near(address, address + 1, [&](auto&, const Use& use) { may_have_read |= use.writes; });
  // A host function has its place in a stream, and a forked child has its own copy.
  bool settled = this_thread().in_host_function || machine().forked;
  protect(address, address + 1, PROT_READ | PROT_WRITE);
  for_uses_near(address, address + 1, [&](const Operation& operation, const Use& use) {
    if (!use.overlaps(address, address + 1) || (may_have_read && !use.writes)) return;
    protect(use.start, use.end(), PROT_READ | PROT_WRITE);
    if (!std::exchange(settled, true))
      report("race", "the host touches pinned memory while " + describe(operation, use));
  });
  return true;
}

void on_fault(int signal, siginfo_t* fault, void* /*context*/) {
  const bool sent = fault->si_code <= 0;
  if (!sent && explain_fault(reinterpret_cast<Address>(fault->si_addr))) return;
  sigaction(signal, &earlier_handler, nullptr);  // A fault then happens again.
  if (sent) raise(signal);
}

/// Others, such as Python's faulthandler, may have installed theirs since the last call.
void catch_faults() {
  struct sigaction ours{};
  ours.sa_sigaction = on_fault;
  ours.sa_flags = SA_SIGINFO;
  struct sigaction found{};
  sigaction(SIGSEGV, &ours, &found);
  if (found.sa_sigaction != on_fault) earlier_handler = found;
}

}  // namespace

void check_races(const Stream& stream, const Operation& operation) {
  if (!machine().settings.races || operation.uses.empty()) return;
  for (const auto& other : machine().busy) {
    const auto known = stream.order.find(other->serial);
    const std::uint64_t ordered = known != stream.order.end() ? known->second : 0;
    for (auto count = std::max(ordered, other->completed); count < other->submitted(); ++count) {
      const Operation& queued = other->queue[count - other->completed];
      for (const Use& theirs : queued.uses) {
        for (const Use& ours : operation.uses) {
          if (!(ours.writes || theirs.writes) || !ours.overlaps(theirs.start, theirs.end()))
            continue;
          report("race", describe(operation, ours) + ", while on another stream " +
                             describe(queued, theirs));
          return;
        }
      }
    }
  }
}

void guard_from_host(const Operation& operation) {
  if (!machine().settings.races) return;
  for (const Use& use : operation.uses | std::views::filter(is_pinned)) {
    catch_faults();
    guard(use);
    for_uses_near(use.start, use.end(), [](auto&, const Use& other) {
      if (other.writes) guard(other);
    });
  }
}

void open_to_host(const Operation& operation) {
  for (const Use& use : operation.uses | std::views::filter(is_pinned))
    protect(use.start, use.end(), PROT_READ | PROT_WRITE);
}

void guard_again(const Operation& finished) {
  if (!machine().settings.races) return;
  for (const Use& use : finished.uses | std::views::filter(is_pinned)) {
    for (const bool writers : {false, true}) {
      for_uses_near(use.start, use.end(), [&](auto&, const Use& other) {
        if (other.writes == writers) guard(other);
      });
    }
  }
}

}  // namespace standin
