// All that placement knows about memory is kept here, outside that memory.
#pragma once

#include <cassert>
#include <cstdint>
#include <utility>
#include <vector>

#include "base/bytes.hpp"

namespace lowtide {

/// An extent's offset in its table, in words, so that following a link takes no arithmetic.
using ExtentId = std::uint32_t;

/// Names a dummy extent that is never free, so that links need no test for the end of a list.
inline constexpr ExtentId kNoExtent = 0;

/// Which of the pool's streams uses a block.
using StreamId = std::uint16_t;
inline constexpr StreamId kNoStream = 0;

/// Milliseconds, wrapping around: only differences mean anything.
using Stamp = std::uint32_t;

enum class ExtentState : std::uint8_t {
  kTaken,   ///< A block or a slab.
  kFree,    ///< Backed, and ready for a block.
  kVacant,  ///< Whole pages of addresses with no memory behind them.
  // Detached while a driver call is under way, so that nothing else can touch them:
  kFilling,  ///< It was vacant.
  kLeaving,  ///< It was free.
};

/// Finer than a page, and 2^32 of them cover any block.
inline constexpr std::size_t kColdUnit = 64 * kKiB;
inline constexpr std::uint32_t kAllCold = UINT32_MAX;

/// A run of addresses in one state. The extents of a reservation or heap tile it.
struct Extent {
  Range range;
  ExtentId before = kNoExtent;  ///< The neighbours by address.
  ExtentId after = kNoExtent;
  ExtentId previous = kNoExtent;  ///< The neighbours in a bin; for a block, `next` chains its hash.
  ExtentId next = kNoExtent;
  union {
    std::uint32_t padding = 0;  ///< For a block: its size less the size that was requested.
    Stamp cold_since;           ///< For a free extent.
  };
  /// No block has touched this many units at the end of a free extent since `cold_since`. Blocks
  /// are cut from the front, so what goes unused gathers at the back.
  std::uint32_t cold_units = 0;
  std::uint16_t bin = 0;  ///< While it is in a SizeIndex.
  std::uint16_t arena = 0;
  StreamId stream = kNoStream;
  ExtentState state = ExtentState::kTaken;

  [[nodiscard]] bool backed() const {
    return state != ExtentState::kVacant && state != ExtentState::kFilling;
  }
  /// Whether a new block could go here, now or once it is backed.
  [[nodiscard]] bool available() const {
    return state == ExtentState::kFree || state == ExtentState::kVacant;
  }
};
static_assert(sizeof(Extent) == 48);

/// Stores extents, and finds a live block's extent by its address.
///
/// Only `make_room` allocates, so once it has succeeded an operation cannot fail halfway.
class ExtentTable {
 public:
  ExtentTable() : extents_(1) {
    rehash(kFirstBuckets);
    make_room(1);
  }

  Extent& operator[](ExtentId id) {
    return *reinterpret_cast<Extent*>(reinterpret_cast<std::uint64_t*>(extents_.data()) + id);
  }
  const Extent& operator[](ExtentId id) const { return const_cast<ExtentTable&>(*this)[id]; }

  /// Whether one call of `create` would succeed.
  [[nodiscard]] bool has_room() const { return spare_ != kNoExtent; }

  /// Lets the next `count` calls of `create` succeed. Invalidates references.
  void make_room(std::size_t count);

  /// The caller fills in every field that it will read.
  ExtentId create() {
    assert(has_room());
    return std::exchange(spare_, (*this)[spare_].next);
  }

  void destroy(ExtentId id) { (*this)[id].next = std::exchange(spare_, id); }

  /// Every extent that exists, in no order.
  [[nodiscard]] std::vector<ExtentId> all() const;

  void add_block(ExtentId id) {
    ExtentId& head = buckets_[bucket((*this)[id].range.begin)];
    (*this)[id].next = head;
    head = id;
  }

  [[nodiscard]] ExtentId find_block(Address address) const {
    ExtentId id = buckets_[bucket(address)];
    while (id != kNoExtent && (*this)[id].range.begin != address) id = (*this)[id].next;
    return id;
  }

  /// Finds a block and forgets its address. Returns kNoExtent if there is none.
  ExtentId remove_block(Address address) {
    ExtentId* link = &buckets_[bucket(address)];
    while (*link != kNoExtent && (*this)[*link].range.begin != address) {
      link = &(*this)[*link].next;
    }
    const ExtentId id = *link;
    if (id != kNoExtent) *link = (*this)[id].next;
    return id;
  }

 private:
  static constexpr std::size_t kFirstBuckets = 1024;
  static constexpr ExtentId kWords = sizeof(Extent) / sizeof(std::uint64_t);

  /// Fibonacci hashing: the top bits of the product depend on every bit of the address.
  [[nodiscard]] std::size_t bucket(Address address) const {
    return (address * 0x9E3779B97F4A7C15U) >> shift_;
  }

  void rehash(std::size_t buckets);

  std::vector<Extent> extents_;
  std::vector<ExtentId> buckets_;  // At least as many as there are extents.
  ExtentId spare_ = kNoExtent;
  int shift_ = 0;
};

/// Keeps room for one extent in a table, whatever other operations do meanwhile.
class SpareExtent {
 public:
  explicit SpareExtent(ExtentTable& table) : table_(table) {
    table.make_room(1);
    id_ = table.create();
    table[id_] = {.range = {}, .state = ExtentState::kVacant};
  }
  SpareExtent(SpareExtent&& other) noexcept
      : table_(other.table_), id_(std::exchange(other.id_, kNoExtent)) {}
  ~SpareExtent() { give_back(); }

  /// The next call of `create` will succeed.
  void give_back() noexcept {
    if (id_ != kNoExtent) table_.destroy(std::exchange(id_, kNoExtent));
  }

 private:
  ExtentTable& table_;
  ExtentId id_;
};

}  // namespace lowtide
