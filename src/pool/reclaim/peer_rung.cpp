#include <thread>

#include "pool/peers.hpp"
#include "pool/reclaim/rungs.hpp"

namespace lowtide {
namespace {

using namespace std::chrono_literals;

/// Peers may keep growing and freeing, and a request that does not fit must still be refused.
constexpr int kMaxPeerRounds = 24;
/// Growth comes in whole pages, and a block may need a part of one at each end.
constexpr std::size_t kPeerRounding = 4 * kMiB;

// A peer that runs has this long to answer, and as long again for each gibibyte that it releases.
constexpr Duration kAnswerTime = 2s;
constexpr Duration kLeastAnswerTime = 100ms;

std::uint64_t total_granted(const PoolCore& pool, job::Group& group) REQUIRES(pool.lock) {
  const LockGuard guard(job::lock);
  return group.enter().header().granted_of(pool.share.memory());
}

void ask_and_wait(PoolCore& pool, PoolGuard& guard, Shortage& shortage, job::Group& group,
                  std::size_t bytes) REQUIRES(pool.lock) {
  shortage.peers_asked = &group;
  shortage.peers_granted = total_granted(pool, group);
  const std::vector<Share::Request> requests = pool.share.ask(group, bytes);
  if (requests.empty()) return;
  if (bytes > 0) pool.log("asked other processes for ", format_bytes(bytes));
  const Duration allowed = kAnswerTime * static_cast<int>(1 + bytes / kGiB);
  const Time start = pool.now();
  const Time deadline = start + std::max(std::min(allowed, shortage.wait_left), kLeastAnswerTime);
  guard.unlocked([&] {
    for (Duration nap = 50us; !Share::answered(requests); nap = std::min<Duration>(2 * nap, 1ms)) {
      shortage.peers_stalled = pool.now() > deadline;
      if (shortage.peers_stalled) return;
      std::this_thread::sleep_for(nap);
    }
  });
  shortage.wait_left -= pool.now() - start;
}

/// Reads other processes' page tables, which is slow and can only show more room.
void look_closely(job::Group& group) try {
  group.recount_stopped();
  if (group.root()) group.sample();
} catch (const std::runtime_error&) {
  return;  // Out of descriptors. The last figures stand.
}

/// Takes the cheapest step that is left for this bound. Returns false if there is none.
bool take_step(PoolCore& pool, PoolGuard& guard, Shortage& shortage, const SharedBound& bound,
               std::size_t need) REQUIRES(pool.lock) {
  job::Group& group = *bound.group;
  const bool may_ask = !shortage.peers_stalled;
  // Taking too little cache to make it fit would only throw that cache away.
  if (may_ask && bound.spare > 0 && bound.room + bound.spare >= need) {
    ask_and_wait(pool, guard, shortage, group, need + kPeerRounding - bound.room);
    return true;
  }
  // What a peer has written since it last looked counts twice, and its latest frees not at all.
  const bool first = shortage.peers_asked != &group;
  if (!first && pool.share.memory() == job::kHostKey && shortage.sampled != &group) {
    shortage.sampled = &group;
    guard.unlocked([&] { look_closely(group); });
    return true;
  }
  if (!may_ask || (!first && shortage.peers_granted == total_granted(pool, group))) return false;
  ask_and_wait(pool, guard, shortage, group, 0);
  return true;
}

}  // namespace

Progress draw_on_peers(PoolCore& pool, PoolGuard& guard, Shortage& shortage) {
  if (!pool.share.enabled() || shortage.peer_rounds == kMaxPeerRounds) return Progress::kNone;
  if (pool.share.container() == nullptr && pool.gauge.job().tightest() == nullptr)
    return Progress::kNone;
  const std::size_t size = shortage.order.size;
  const std::size_t need = excess(size, pool.placement.shares().cached);
  if (pool.gauge.room_under_limit(pool.store->committed()) < need) return Progress::kNone;

  ++shortage.peer_rounds;
  const std::vector<SharedBound> bounds = read_shared_bounds(pool, size + kPeerRounding);
  const auto tightest = std::ranges::min_element(bounds, {}, &SharedBound::room);
  if (tightest == bounds.end() || size > tightest->whole) return Progress::kNone;
  if (tightest->room >= need + kPeerRounding) {
    // The last search rested on an older reading. If the next fails too, no peer is the cause.
    return ++shortage.fresh_searches <= kMaxPeerRounds / 4 ? Progress::kSome : Progress::kAll;
  }
  if (!take_step(pool, guard, shortage, *tightest, need)) return Progress::kAll;
  read_shared_bounds(pool, size + kPeerRounding);
  return Progress::kSome;
}

}  // namespace lowtide
