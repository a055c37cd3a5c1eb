#pragma once

#include <functional>
#include <vector>

#include "job/group.hpp"
#include "pool/ledger.hpp"
#include "store/store.hpp"

namespace lowtide {

/// What the other pools on a board have claimed of the same memory.
struct Peers {
  /// What the system's figure may not show yet, with what reservations will add.
  std::size_t unwritten = 0;
  std::vector<DemandPaging::Unwritten> lazy;  ///< The rest of that, of those that have offered any.
  std::size_t committed = 0;                  ///< All of their memory, with the same addition.
  std::size_t spare = 0;                      ///< The cache that they would hand over.
  std::vector<int> pids;
  std::uint64_t granted = 0;  ///< The board's total, from just before.
  std::uint64_t generation = 0;
};

/// A pool's seats on the boards of its jobs and its container. The pool's lock guards it.
///
/// No two processes take the same room, though no lock spans them:
///
///   A reading takes the board's running total of grants, then the claims in the seats, and then
///   the system's figure. Memory moves from a claim to that figure, so it may count twice but is
///   never missed.
///   A claim goes into the pool's seat first, and then into the total, by a compare-and-swap. That
///   succeeds only if the reading's room covers the claim and all that was granted since.
class Share {
 public:
  struct Parts {
    const DeviceTraits& traits;
    Ledger& ledger;
    const std::unique_ptr<Store>& store;  ///< It need not exist yet.
    const OwnedRanges& owned;
    DemandPaging* paging;
  };

  /// The room that the last reading of a group leaves this pool.
  using RoomIn = std::function<std::size_t(const job::Group&)>;

  explicit Share(const Parts& parts);
  ~Share();

  Share(const Share&) = delete;
  Share& operator=(const Share&) = delete;

  /// Until this is called, the pool is on no board. Another thread calls `on_ring` to have the pool
  /// look for requests.
  void enable(void (*on_ring)());
  [[nodiscard]] bool enabled() const { return on_ring_ != nullptr; }
  [[nodiscard]] const std::string& device() const { return parts_.traits.name; }
  [[nodiscard]] std::uint64_t memory() const { return memory_; }

  /// Takes a seat in each job, and returns all of the pool's groups, innermost first.
  std::vector<job::Group*> join(bool listen) EXCLUDES(job::lock);
  /// The pool joins that group too, from now on.
  void set_container(const std::string& folder) EXCLUDES(job::lock);
  [[nodiscard]] job::Group* container() const { return container_; }
  [[nodiscard]] bool seated() const { return !places_.empty(); }
  // In the child of a fork.
  void leave_seats_to_parent() { places_.clear(); }
  void restart_counters();

  // Claims

  /// The first steps of a reading.
  Peers read(job::Group& group) REQUIRES(job::lock);
  /// That reading is complete, so claims are judged by it from now on.
  void accept(job::Group& group, const Peers& peers) REQUIRES(job::lock);
  /// What others have been granted since then. Unbounded if there is no such reading.
  std::size_t granted_since(job::Group& group) REQUIRES(job::lock);
  /// Claims in all groups, or in none.
  bool claim(std::size_t bytes, const RoomIn& room_in) EXCLUDES(job::lock);
  /// The running total of what DemandPaging has unshared, which nobody could refuse.
  [[nodiscard]] std::size_t unshared() const { return unshared_; }

  void set_promised(std::size_t bytes) { promised_ = bytes; }
  [[nodiscard]] std::size_t promised() const { return promised_; }
  /// Writes to the boards if a claim has changed. Otherwise it makes no system call.
  void publish_changes() noexcept EXCLUDES(job::lock);
  void publish() noexcept EXCLUDES(job::lock);
  /// Its counters, over the life of this process. They have no device.
  PoolFigures figures();
  /// Writes to a seat that is on no shared board.
  void describe(job::Seat& seat);

  // Requests

  struct Request {
    job::Group* group;
    job::Seat* seat;
    std::uint64_t number;
  };

  /// Asks other processes for `bytes` of cache, and all of them to bring their claims up to date.
  std::vector<Request> ask(job::Group& group, std::size_t bytes) EXCLUDES(job::lock);
  /// Whether each has been answered, or never will be. It needs no pool's lock.
  static bool answered(std::span<const Request> requests) EXCLUDES(job::lock);

  /// The requests that others have made of this pool. It adds up the cache that they want.
  std::vector<Request> take_requests(std::size_t& wanted) EXCLUDES(job::lock);
  void answer(std::span<const Request> requests) EXCLUDES(job::lock);

  // The queue of reservations

  /// Says that this pool has waited in the group since then, and returns whether it is first.
  bool queue_in(job::Group& group, Time since) EXCLUDES(job::lock);
  /// Changes whenever a waiter may have more room or a better place.
  std::uint64_t news() EXCLUDES(job::lock);
  /// Leaves the queue of every group but these.
  void leave_queues(std::span<job::Group* const> except) noexcept EXCLUDES(job::lock);

 private:
  struct Place {
    job::Group* group;
    job::Seat* seat = nullptr;  ///< Null if the process has more pools than a row has seats.
    std::uint64_t generation = 0;
    /// The board's total as of the last reading, with this pool's own grants since.
    std::optional<std::uint64_t> granted;
    std::uint64_t waiting_since = 0;
  };

  /// Whatever others must learn of at once.
  struct Claims {
    std::size_t committed = 0;
    std::size_t unwritten = 0;
    std::size_t lazy = 0;
    std::size_t taken = 0;
    std::size_t uncovered = 0;  ///< What is promised beyond the cache, in whole mebibytes.
    bool promises = false;

    friend bool operator==(const Claims&, const Claims&) = default;
  };

  /// Enters the group, and has a seat there.
  Place& enter(job::Group& group) REQUIRES(job::lock);
  /// The cache that is not on its way out.
  [[nodiscard]] std::size_t cached() const;
  [[nodiscard]] Claims claims() const;
  void before_emptying(std::size_t bytes, bool unshared) noexcept;

  const Parts parts_;
  const std::uint64_t memory_;
  void (*on_ring_)() = nullptr;
  std::vector<Place> places_;
  job::Group* container_ = nullptr;
  std::string container_folder_;
  Claims published_;
  std::size_t promised_ = 0;
  std::size_t unshared_ = 0;
  /// The counters cover the life of this process, whatever it resets.
  ScopeRecord lifetime_;
  Stats inherited_{};
};

}  // namespace lowtide
