#include "malloc/fork_pass.hpp"

#include <atomic>
#include <thread>

#include "base/fork.hpp"

namespace lowtide::preload {
namespace {

// Each side announces itself and then looks at the other, so one of them always gives way.
constinit std::atomic<int> forks = 0;
constinit std::atomic<int> lockers = 0;
constinit std::atomic<bool> frozen = false;
constinit std::atomic<int> readers = 0;

void wait_for_none(const std::atomic<int>& count) {
  while (count != 0) std::this_thread::yield();
}

const ForkHandler kStopLockers(
    Rank::kMalloc,
    [] {
      ++forks;
      wait_for_none(lockers);
    },
    [](bool in_child) {
      if (in_child) lockers = 0;
      forks -= in_child ? forks.load() : 1;
    });

const ForkHandler kAdmitReaders(
    Rank::kLeaf, [] { frozen = true; },
    [](bool in_child) {
      frozen = false;
      if (in_child) readers = 0;
      wait_for_none(readers);
    });

}  // namespace

ForkPass::ForkPass(bool reader) noexcept {
  for (;; std::this_thread::yield()) {
    if (forks == 0) {
      ++lockers;
      if (forks == 0) break;
      --lockers;
    }
    if (!reader) return;
    if (!frozen) continue;
    ++readers;
    if (frozen) {
      access_ = Access::kReading;
      return;
    }
    --readers;
  }
  access_ = Access::kLocking;
}

ForkPass::~ForkPass() {
  if (access_ != Access::kNone) --(access_ == Access::kLocking ? lockers : readers);
}

}  // namespace lowtide::preload
