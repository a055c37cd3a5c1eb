#include <algorithm>
#include <thread>

#include "pool/reclaim/rungs.hpp"

namespace lowtide {
namespace {

/// An owner who was asked to commit gets this many naps to do it. It may well be this very thread,
/// so the full timeout would be wasted.
constexpr int kMaxNaps = 100;
constexpr Duration kNap = std::chrono::milliseconds(1);

}  // namespace

Progress wait_for_streams(PoolCore& pool, PoolGuard& guard, Shortage& shortage) {
  if (!guard.may_call_device() || shortage.wait_left <= Duration::zero()) return Progress::kNone;
  const Request& request = shortage.order.request;
  std::vector<StreamTable::Awaited> awaited = pool.streams.awaited();
  // `awaited` may hold a stream's last reference by the time a call ends: it must go while
  // unlocked.
  const auto call_stream = [&](const auto& call) {
    const Time start = pool.now();
    guard.calling_streams(/*waiting=*/true, [&] {
      const auto held = std::move(awaited);
      call();
    });
    shortage.wait_left -= std::max(kLeastCharge, pool.now() - start);
  };

  // Work that is already submitted may free enough, and costs no batch.
  const auto submitted = [](const auto& next) { return next.tick <= next.stream->submitted(); };
  const bool worth_a_commit = shortage.stalled || std::ranges::none_of(awaited, submitted);
  const auto may_commit = [&](const auto& next) {
    const bool owner = request.at_boundary && next.stream.get() == request.stream;
    return worth_a_commit && !submitted(next) && (owner || next.stream->commits_anywhere());
  };
  if (const auto next = std::ranges::find_if(awaited, may_commit); next != awaited.end()) {
    pool.log("committing tick ", next->tick);
    call_stream([&] { next->stream->commit(); });
    return Progress::kSome;
  }

  pool.streams.ask_to_commit();
  if (const auto next = std::ranges::find_if(awaited, submitted); next != awaited.end()) {
    pool.log("waiting for tick ", next->tick);
    const Duration before = shortage.wait_left;
    const Duration slice = std::min(kWaitSlice, before);
    call_stream([&] { shortage.stalled = !next->stream->wait(next->tick, slice); });
    if (shortage.stalled) shortage.wait_left = std::min(shortage.wait_left, before - slice);
    return Progress::kSome;
  }

  const auto others = [&](const auto& next) { return next.stream.get() != request.stream; };
  if (std::ranges::none_of(awaited, others) || ++shortage.naps > kMaxNaps) return Progress::kNone;
  guard.unlocked([&] {
    awaited.clear();
    std::this_thread::sleep_for(kNap);
  });
  shortage.wait_left -= kNap;
  return Progress::kSome;
}

}  // namespace lowtide
