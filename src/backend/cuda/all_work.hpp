#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "backend/cuda/event_stream.hpp"

namespace lowtide::cuda {

/// The timeline of Backend::all_work: a tick covers the work of every card that may use the memory.
/// It starts no card. Thread-safe.
class AllWork final : public Stream {
 public:
  /// `may_use` is asked about the other cards at each commit, on any thread.
  AllWork(const Context& context, std::function<bool(int card)> may_use);

  /// Whether a commit returns at once. Before CUDA 12.5 it waits for the work, with no deadline.
  [[nodiscard]] bool commits_at_once() const { return api_.cuCtxRecordEvent != nullptr; }

  [[nodiscard]] Tick recording() const noexcept override { return recording_; }
  [[nodiscard]] Tick submitted() const noexcept override { return submitted_; }
  [[nodiscard]] Tick completed() const noexcept override;
  [[nodiscard]] bool commits_anywhere() const noexcept override { return true; }

  // These may throw Error.

  void commit() override;
  bool wait(Tick tick, std::chrono::nanoseconds timeout) override;

 private:
  /// Its stream has the ticks of this timeline, from `first` on.
  struct Card {
    explicit Card(const Context& context) : ordinal(context.ordinal()), stream(context, nullptr) {}

    int ordinal;
    Tick first = 0;
    EventStream stream;
  };

  void add_started_cards();
  void add(const Context& context);
  [[nodiscard]] bool has(int ordinal) const;
  /// Null past the last one. A card never moves or leaves.
  [[nodiscard]] Card* card_at(std::size_t index) const;

  const Driver& api_;
  const std::function<bool(int)> may_use_;
  std::atomic<Tick> recording_ = 1;
  std::atomic<Tick> submitted_ = 0;

  mutable Lock lock_{Rank::kLeaf};  // Never held during a driver call.
  std::vector<std::unique_ptr<Card>> cards_ GUARDED_BY(lock_);
};

}  // namespace lowtide::cuda
