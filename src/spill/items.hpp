#pragma once

#include <array>
#include <map>
#include <memory>
#include <unordered_map>
#include <utility>

#include "spill/level.hpp"

namespace lowtide::spill {

class Spiller;

/// A storage that saved tensors hold.
///
///     kDirty -> kWriting -> kClean <-> kEvicted -> kQueued -> kReading -> kClean
///
/// Only a storage that nothing else refers to leaves kDirty, and a use sends it back there: its
/// bytes can then change with no sign, so its copy is worthless.
struct Item : std::enable_shared_from_this<Item> {
  enum class State : std::uint8_t {
    kDirty,  ///< In memory only.
    kWriting,
    kClean,    ///< In memory, with a copy.
    kEvicted,  ///< It has only the copy.
    kQueued,   ///< It has `memory` to be read into.
    kReading,
  };
  static constexpr std::size_t kStates = 6;

  Spiller* spiller = nullptr;
  void* storage = nullptr;  ///< Null once its last hold is dropped.
  StreamHandle stream = nullptr;
  bool movable = true;  ///< Not once it has been saved on two streams, or used by a graph.
  std::size_t holds = 0;
  std::size_t users = 0;  ///< Threads that are bringing it back.

  // Items changes these three.
  State state = State::kDirty;
  std::size_t size = 0;
  /// When it was last saved. A backward pass needs the highest first.
  std::uint64_t order = 0;

  std::uint64_t step = 0;
  bool read_ahead = false;  ///< It has been, since it was written.
  bool unreadable = false;  ///< A read has failed, so only a use tries again.
  std::unique_ptr<Copy> copy;
  /// The framework's memory while the storage does not have it, and its block.
  void* memory = nullptr;
  Address block = 0;
  std::atomic<bool> cancelled = false;  ///< Its write is no longer wanted.
};

/// The items of one pool, by storage and by state. It is not thread-safe, and only `add` can throw.
class Items {
 public:
  using InOrder = std::map<std::uint64_t, std::shared_ptr<Item>>;

  /// The storage's item, which is new and dirty unless it is held already.
  Item& add(void* storage) {
    if (const auto found = by_storage_.find(storage); found != by_storage_.end()) {
      return *found->second;
    }
    InOrder made{{0, std::make_shared<Item>()}};
    Item& item = *made.begin()->second;
    by_storage_.emplace(storage, &item);
    item.storage = storage;
    item.order = ++last_order_;
    insert(made.extract(0));
    return item;
  }

  /// Its address may now be another storage's.
  void forget_storage(Item& item) { by_storage_.erase(std::exchange(item.storage, nullptr)); }
  std::shared_ptr<Item> remove(Item& item) { return std::move(extract(item).mapped()); }

  void set_state(Item& item, Item::State state) {
    change(item, [&] { item.state = state; });
  }
  void set_size(Item& item, std::size_t size) {
    change(item, [&] { item.size = size; });
  }
  void make_latest(Item& item) {
    change(item, [&] { item.order = ++last_order_; });
  }

  [[nodiscard]] bool none_held() const { return by_storage_.empty(); }
  [[nodiscard]] const InOrder& in(Item::State state) const { return lists_[index(state)]; }
  template <typename... States>
  [[nodiscard]] std::size_t bytes_in(States... states) const {
    return (bytes_[index(states)] + ...);
  }

 private:
  static std::size_t index(Item::State state) { return static_cast<std::size_t>(state); }

  template <typename Change>
  void change(Item& item, const Change& apply) {
    InOrder::node_type node = extract(item);
    apply();
    insert(std::move(node));
  }
  InOrder::node_type extract(const Item& item) {
    bytes_[index(item.state)] -= item.size;
    return lists_[index(item.state)].extract(item.order);
  }
  void insert(InOrder::node_type node) {
    const Item& item = *node.mapped();
    node.key() = item.order;
    bytes_[index(item.state)] += item.size;
    lists_[index(item.state)].insert(std::move(node));
  }

  std::unordered_map<void*, Item*> by_storage_;
  std::array<InOrder, Item::kStates> lists_;
  std::array<std::size_t, Item::kStates> bytes_{};
  std::uint64_t last_order_ = 0;
};

}  // namespace lowtide::spill
