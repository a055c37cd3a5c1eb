// What a device must supply. A back end translates to its driver and holds no pool policy.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>

#include "base/bytes.hpp"
#include "base/clock.hpp"
#include "base/config.hpp"
#include "lowtide/stream.hpp"
#include "place/chunk_map.hpp"

namespace lowtide {

struct PageTraits {
  std::size_t page_size;
  /// How many addresses are worth reserving at once. It alone may change.
  std::size_t reservation;
  /// Rough costs for one page, from which the store decides when to move and when to grow.
  std::chrono::nanoseconds back_cost;
  std::chrono::nanoseconds move_cost;
  /// Unless it is 0, pages are backed in chunks of about this size or less. A chunk costs as much
  /// as a page does, but is released or moved only whole.
  std::size_t max_chunk = 0;
};

/// How pages divide into chunks: the last one also takes the remainder.
constexpr Range first_chunk(Range pages, std::size_t chunk) {
  return pages.size < 2 * chunk ? pages : pages.first(chunk);
}

/// A zeroed block of this size or more is *sparse*: it has no memory until it is written.
inline constexpr std::size_t kSparseSize = kMiB;

/// For pages that the system charges only as they are written, as a host does. The budget then
/// shows less than the pool has granted. The pool's lock is held during every call.
class DemandPaging {
 public:
  /// The backed bytes that are not charged yet, leaving out those of sparse blocks.
  struct Unwritten {
    std::size_t known = 0;
    /// The system may have taken this much more, if `taken` has risen by as much from this.
    std::size_t lazy = 0;
    std::size_t taken = 0;

    [[nodiscard]] std::size_t at_most(std::size_t taken_now) const {
      return known + std::min(lazy, taken_now - taken);
    }
  };

  /// Hears of bytes that are about to become unwritten again. If they are `unshared`, the system's
  /// figure will not fall by as much.
  using Listener = std::function<void(std::size_t bytes, bool unshared)>;

  virtual ~DemandPaging() = default;

  virtual void listen(Listener listener) = 0;

  [[nodiscard]] virtual Unwritten unwritten() const = 0;
  /// All the offered bytes that the system has taken, from any process. It reads a file.
  virtual std::size_t taken() = 0;
  /// Makes the unwritten bytes exact, at a few microseconds for each page that it includes.
  virtual void recount() = 0;
  /// What the pool's claim on the budget has changed by, other than by backing and releasing
  /// pages. It wraps around: only differences mean anything.
  [[nodiscard]] virtual std::size_t drift() const = 0;

  /// All the bytes that it has put on base pages, where writing takes a fault for each.
  [[nodiscard]] virtual std::size_t on_base_pages() const = 0;
  /// The backed bytes that came with a fork, and are still the parent's too.
  [[nodiscard]] virtual std::size_t inherited() const = 0;

  /// Lets the system take these idle pages when it needs them. They stay backed.
  virtual void offer(Range idle) noexcept = 0;
  /// A block lies on these bytes, so their pages must be offered again once they are idle.
  virtual void on_placed(Range block) noexcept = 0;
  /// As `on_placed` for every page, before a time in which that is not called.
  virtual void forget_offers() noexcept = 0;
  /// The bytes that have been offered, and not placed or released since.
  [[nodiscard]] virtual std::size_t offered() const = 0;

  /// While this is set, all memory is on base pages: huge ones are split.
  virtual void avoid_huge_pages(bool avoid) noexcept = 0;

  /// Reads the process's limits afresh, since they may change while it runs.
  virtual void refresh_facts() = 0;
  /// How much more the process may map, under a limit that counts unwritten memory too.
  [[nodiscard]] virtual std::size_t mapping_room() const = 0;
};

/// What a PageDriver does in the background to bring densely used memory onto huge pages.
class Promotion {
 public:
  /// Runs its argument, which must not throw, without the pool's lock.
  using Unlocked = std::function<void(const std::function<void()>&)>;

  /// How much it may do. Copying a page takes memory, and an unbounded time.
  enum class Scope : std::uint8_t { kNothing, kAdvice, kCopies };

  virtual ~Promotion() = default;

  /// Whether a block has been backed that should be looked at while it is first written.
  [[nodiscard]] virtual bool promotion_is_urgent() const = 0;
  /// Works for a few milliseconds at most, and returns how soon more is due. It changes no
  /// contents. Only one thread may call it.
  virtual Duration promote(Scope scope, Time now, const Unlocked& unlocked) = 0;
};

/// Memory as addresses that are reserved first and backed page by page.
///
/// A page is either vacant or backed. A range that is not a block is whole pages of one
/// reservation. See DeviceTraits::blocking for which calls hold the pool's lock.
class PageDriver : public ChunkMap {
 public:
  [[nodiscard]] virtual PageTraits page_traits() const = 0;

  /// Reserves vacant pages. Returns 0 if the system refuses.
  virtual Address reserve(std::size_t size) = 0;
  /// Returns a whole reservation, with whatever still backs it.
  virtual void unreserve(Range reservation) = 0;

  /// Backs all of the vacant pages, or none.
  virtual bool back(Range pages) = 0;
  /// Vacates backed pages from the front, and returns how many bytes.
  virtual std::size_t release(Range pages) = 0;
  /// Moves backing from the front of `pages` under the vacant pages at `to`, and returns how many
  /// bytes. Contents need not survive.
  virtual std::size_t move(Range pages, Address to) = 0;

  // For a driver with a `max_chunk`, whose `release` and `move` take and return whole chunks. It
  // must also have `chunk_at`.

  /// As `back`, which makes a chunk of each page.
  virtual bool back_in_chunks(Range pages, std::size_t /*chunk*/) { return back(pages); }

  // Optional abilities.

  /// Returns the vacant pages that end a reservation, which keeps its first `size` bytes.
  virtual bool shrink(Range /*reservation*/, std::size_t /*size*/) { return false; }
  /// Carries a live block of host memory to `to`, which is as far into its page. The block's whole
  /// pages move onto vacant ones, and its two ends are copied onto backed ones. Returns how much of
  /// the whole pages it has vacated, from the front; or nothing, and then the block is as it was.
  virtual std::optional<std::size_t> relocate(Range /*block*/, Address /*to*/) { return {}; }
  /// Null if memory is charged as it is backed.
  virtual DemandPaging* demand_paging() { return nullptr; }
  /// Null if pages have one size.
  virtual Promotion* promotion() { return nullptr; }
  /// Follows each free that leaves some pages `idle`, and that of every block that could be sparse.
  /// Runs on the warm path. Returns whether DemandPaging::drift has risen.
  virtual bool on_freed(Range /*block*/, Range /*idle*/) noexcept { return false; }
  /// A live block has changed its size, and perhaps its place.
  virtual void on_resized(Range /*from*/, Range /*to*/) noexcept {}
  /// Whether `mark` must be called for every block, as for a memory checker.
  [[nodiscard]] virtual bool checked() const { return false; }
  /// The first `usable` bytes of a block may be touched, and no others. 0 means freed.
  virtual void mark(Range /*block*/, std::size_t /*usable*/) noexcept {}
  /// Makes a live block of host memory read as zeros. Unless it may stay `sparse`, it counts whole.
  virtual void zero(Range /*block*/, bool /*sparse*/) {}
  /// Keeps idle pages out of the coming child process. If this fails the store releases them.
  virtual bool before_fork(std::span<const Range> /*idle*/) { return true; }
  /// Runs in both processes, with the pages that were kept out.
  virtual void after_fork(std::span<const Range> /*idle*/, bool /*in_child*/) {}
};

struct HeapTraits {
  /// Heap sizes are multiples of this power of two, which is at least the device's alignment.
  std::size_t granule;
  /// The largest heap that the driver advertises. It may still refuse a smaller one.
  std::size_t max_size;
  /// Whether `set_purgeable` does anything.
  bool purgeable = false;
  /// Whether `destroy` waits for all of the device's work, so that few misses should cause it.
  bool destroy_waits = false;
  /// Whether a wait for Backend::all_work keeps to its timeout. If not, a miss that can be served
  /// by growing destroys nothing.
  bool wait_is_bounded = true;
};

struct Heap {
  std::uint64_t handle = 0;
  std::size_t size = 0;
  /// 0 if the memory has no address. The store then makes one up, to name its blocks by.
  Address address = 0;
};

/// Memory as fixed blocks, created and destroyed whole. See DeviceTraits::blocking for the lock.
class HeapDriver {
 public:
  virtual ~HeapDriver() = default;

  [[nodiscard]] virtual HeapTraits heap_traits() const = 0;

  /// Returns nothing if the driver refuses.
  virtual std::optional<Heap> create(std::size_t size) = 0;
  /// No work uses the heap any more.
  virtual void destroy(const Heap& heap) noexcept = 0;

  /// Lets the system take the memory of a heap that has stayed idle, or claims it back for a block.
  virtual void set_purgeable(const Heap& /*heap*/, bool /*purgeable*/) noexcept {}
};

struct Budget {
  std::size_t capacity = 0;
  /// By anyone: this pool, the device's other pools, other code and other processes.
  std::size_t used = 0;
  /// The use beyond which a job would surely die, so that refusing it loses nothing. It stands in
  /// for the high watermark until someone sets one. SIZE_MAX if there is no such point.
  std::size_t ceiling = SIZE_MAX;
  /// Where the capacity comes from, as a noun phrase for messages: "the machine's RAM".
  std::string source;
  /// The use beyond which the system as a whole is short of memory, for reasons that the figures
  /// above do not show. It pulls the low watermark down, and never leads to a refusal.
  std::size_t strained_above = SIZE_MAX;
  /// How far the ceiling has been set below the point at which the system kills.
  std::size_t margin = 0;
  /// Whether the ceiling counts on swap.
  bool swaps = false;
  /// How much more anyone could take before the system must swap, throttle or kill.
  std::size_t headroom = SIZE_MAX;
  /// At least the part of `used` that has been offered to the system, by anyone.
  std::size_t offered_at_most = 0;
  /// Finds how much of that part other processes still offer, leaving out those with these pids.
  /// It is slow, and may be empty.
  std::function<std::size_t(std::span<const int>)> count_offered_by_others = nullptr;
  /// The folder of the control group with the lowest limit, whose processes share the room.
  std::string container;
  /// The figures could not be read just now, so an earlier reading is the better guide.
  bool unreadable = false;
};

enum class Streams : std::uint8_t {
  kNone,       ///< Work is synchronous.
  kUnordered,  ///< A freed block must wait for its tick, even for reuse on the same stream.
  kOrdered,    ///< A stream may reuse its own freed blocks at once.
};

/// A stream whose work reaches the device as it is recorded, if it also `commits_anywhere`. Only
/// such work is sure to be covered by Backend::all_work.
class EagerStream : public Stream {};

inline constexpr std::string_view kHostMemory = "host";

struct DeviceTraits {
  /// The kind, and after a colon which one: "cpu", "vulkan:0". Settings select devices by it.
  std::string name;
  /// Every block's address and size are multiples of this power of two, of at least 64.
  std::size_t alignment;
  Streams streams = Streams::kNone;
  /// The host's own memory: it can be zeroed, outlives a fork, and has idle release by default.
  bool host = false;
  /// How long a reading of the budget may be reused while it shows plenty of room.
  std::chrono::milliseconds budget_lifetime{0};
  /// Pools with the same non-null key share one budget, and give up cache for each other.
  const void* budget_key = nullptr;
  /// Whether backing, releasing or moving pages, or creating or destroying a heap, may wait for the
  /// device. If so, the pool drops its lock for these calls, and several threads may be in them at
  /// once, each for memory of its own. It holds the lock for all other calls.
  bool blocking = false;
  /// Names the memory in a way that other processes agree on. Empty means that `name` does.
  std::string memory;
};

class Backend {
 public:
  virtual ~Backend() = default;

  [[nodiscard]] virtual DeviceTraits traits() const = 0;
  /// Thread-safety is the pool's concern: its lock is held.
  virtual Budget budget() = 0;

  /// At least one of these. With both, the pool uses pages if they prove to work.
  virtual PageDriver* pages() { return nullptr; }
  virtual HeapDriver* heaps() { return nullptr; }

  /// How many memory calls have gone to the system or driver.
  [[nodiscard]] virtual std::uint64_t system_calls() const = 0;

  virtual void configure(const Config& /*config*/) {}

  /// A timeline whose every tick covers all work given to the device before its commit, on any
  /// stream. If there is one, no memory is unmapped until a tick has passed since it was freed.
  /// Any thread may commit it and wait for it. It needs `blocking`.
  virtual Stream* all_work() { return nullptr; }
};

}  // namespace lowtide
