#pragma once

#include <map>
#include <mutex>

#include "base/bytes.hpp"
#include "base/lock.hpp"

namespace lowtide::cuda {

/// The addresses that a back end holds. Finding a block's pool asks here, and so never queues
/// behind another device's pool, which may be locked while it waits for work.
class OwnedRanges {
 public:
  // These need the pool's lock.
  void add(Range range) {
    const std::scoped_lock guard(lock_);
    ends_[range.end()] = range.begin;
  }
  void remove(Range range) noexcept {
    const std::scoped_lock guard(lock_);
    ends_.erase(range.end());
  }

  [[nodiscard]] bool contains(Address address) const {
    const std::scoped_lock guard(lock_);
    const auto next = ends_.upper_bound(address);
    return next != ends_.end() && next->second <= address;
  }

  /// A thread that was only reading may have held the lock.
  void after_fork_in_child() const { lock_.reset_in_child(); }

 private:
  mutable Lock lock_{Rank::kLeaf};
  std::map<Address, Address> ends_;
};

}  // namespace lowtide::cuda
