#include "runtime/registry.hpp"

#include <algorithm>
#include <thread>

#include "base/fork.hpp"
#include "base/immortal.hpp"

namespace lowtide::registry {
namespace {

struct Member {
  PoolCore* pool;
  std::uint64_t serial;
  int visitors = 0;
  bool leaving = false;
};

constinit Lock members_lock{Rank::kRegistry};
constinit Immortal<std::vector<Member>> members GUARDED_BY(members_lock);
constinit std::uint64_t last_serial GUARDED_BY(members_lock) = 0;

void lock_pools() NO_LOCK_ANALYSIS {
  members_lock.lock();
  for (const Member& member : *members) member.pool->before_fork();
}

void unlock_pools(bool in_child) NO_LOCK_ANALYSIS {
  for (Member& member : *members) {
    member.pool->after_fork(in_child);
    if (in_child) member.visitors = 0;
  }
  members_lock.unlock();
}

const ForkHandler kLockPools(Rank::kRegistry, &lock_pools, &unlock_pools);

/// Ends the visit to the pool with this serial, if any, and begins one to the next.
PoolCore* visit_next(std::uint64_t& serial) {
  const LockGuard guard(members_lock);
  for (Member& member : *members) {
    // A fork during the visit has reset the count.
    if (member.serial == serial) member.visitors = std::max(0, member.visitors - 1);
    if (member.serial <= serial || member.leaving) continue;
    serial = member.serial;
    ++member.visitors;
    return member.pool;
  }
  return nullptr;
}

}  // namespace

void add(PoolCore& pool) {
  const LockGuard guard(members_lock);
  members->push_back({&pool, ++last_serial});
}

void remove(PoolCore& pool) noexcept {
  for (;; std::this_thread::sleep_for(std::chrono::microseconds(200))) {
    const LockGuard guard(members_lock);
    const auto member = std::ranges::find(*members, &pool, &Member::pool);
    assert(member != members->end());
    member->leaving = true;
    if (member->visitors > 0) continue;
    members->erase(member);
    return;
  }
}

void visit_each(const std::function<void(PoolCore&)>& visit) {
  assert_may_block();
  std::uint64_t serial = 0;
  while (PoolCore* pool = visit_next(serial)) {
    try {
      visit(*pool);
    } catch (const std::exception& error) {
      say("could not release the cache of ", pool->traits.name, ": ", error.what());
    }
  }
}

}  // namespace lowtide::registry
