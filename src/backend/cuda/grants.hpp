#pragma once

#include <atomic>
#include <mutex>
#include <string_view>

#include "backend/cuda/driver.hpp"

namespace lowtide::cuda {

/// Which cards may use the virtual memory that one card maps. Thread-safe.
class Grants {
 public:
  enum class Need : std::uint8_t {
    kRequired,    ///< The program asked for this peer, so a refusal is an error.
    kBestEffort,  ///< The program may never use this peer, so a refusal only leaves it out.
  };

  explicit Grants(const Context& context) : api_(context.api()), owner_(context.ordinal()) {}

  /// Opens present and future memory to a peer. `open_present` must pass each range that is mapped
  /// to its argument, which throws Error if the driver refuses. So does this, for a required peer.
  template <typename OpenPresent>
  void add(int peer, Need need, const OpenPresent& open_present) {
    const std::scoped_lock guard(adding_);
    try {
      // First, so that memory that is mapped meanwhile is not missed.
      if (admit(peer, need)) open_present([&](Range range) { open_to(peer, range); });
    } catch (const std::exception& error) {
      remove(peer);
      if (need == Need::kRequired) throw;
      explain_refusal(peer, error.what());
    }
  }

  /// Opens newly mapped memory to the card and its peers. It may wait for their work.
  Result open(Range range) noexcept;

  /// Whether any memory may be open to this card, even if it has been left out since.
  [[nodiscard]] bool may_use(int card) const {
    return card == owner_ || (card < kMaxCards && (ever_ & bit(card)) != 0);
  }

 private:
  using Cards = std::uint64_t;  ///< A bit for each ordinal.
  static constexpr int kMaxCards = 64;
  static constexpr Cards bit(int card) { return Cards{1} << card; }

  /// Returns whether present memory must still be opened to it.
  bool admit(int peer, Need need);
  void remove(int peer);
  void open_to(int peer, Range range) const;
  [[nodiscard]] Result set_access(Range range, Cards peers) const;
  void explain_refusal(int peer, std::string_view why) const;

  const Driver& api_;
  const int owner_;
  /// Only `add` takes it, so it holds up no other call. It needs no rank.
  std::mutex adding_;
  std::atomic<Cards> peers_ = 0;
  std::atomic<Cards> required_ = 0;  ///< Among `peers_`.
  std::atomic<Cards> ever_ = 0;
};

}  // namespace lowtide::cuda
