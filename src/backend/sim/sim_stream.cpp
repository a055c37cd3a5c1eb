#include "backend/sim/sim_stream.hpp"

#include <algorithm>

namespace lowtide::sim {

Tick SimStream::record() {
  const LockGuard guard(lock_);
  return recording_ = submitted_ + 1;
}

Tick SimStream::use(Range range) {
  const Tick tick = record();
  audit_.mark_used(range, completed_, tick);
  return tick;
}

void SimStream::complete(Tick tick) {
  const LockGuard guard(lock_);
  *completed_ = std::clamp<Tick>(tick, *completed_, submitted_);
}

Tick SimStream::completed() const noexcept {
  meter_.charge(Call::kQuery);
  audit_.check_not_capturing("query");
  return *completed_;
}

void SimStream::commit() {
  meter_.charge(Call::kCommit);
  {
    const LockGuard guard(lock_);
    submitted_ = recording_.load();
  }
  if (spec_.completion == Completion::kLate) complete(excess(submitted_, spec_.lag));
}

bool SimStream::wait(Tick tick, std::chrono::nanoseconds timeout) {
  meter_.charge(Call::kWait);
  audit_.check_not_capturing("wait");
  if (tick > submitted_) {
    audit_.report("wait", "the tick has not been submitted");
    return false;
  }
  if (faults_.strikes(Call::kWait)) return false;
  const Tick done = *completed_;
  if (tick <= done) return true;

  timeout = std::max(timeout, std::chrono::nanoseconds::zero());
  const auto needed = spec_.tick_time * static_cast<std::int64_t>(tick - done);
  const bool hung = spec_.completion == Completion::kNever;
  const bool in_time = !hung && needed <= timeout;
  meter_.advance(in_time ? needed : timeout);
  if (!hung) complete(in_time ? tick : done + static_cast<Tick>(timeout / spec_.tick_time));
  return in_time;
}

}  // namespace lowtide::sim
