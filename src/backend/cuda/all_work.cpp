#include "backend/cuda/all_work.hpp"

#include <algorithm>
#include <utility>

namespace lowtide::cuda {

AllWork::AllWork(const Context& context, std::function<bool(int)> may_use)
    : api_(context.api()), may_use_(std::move(may_use)) {
  add(context);
}

Tick AllWork::completed() const noexcept {
  Tick least = submitted_;
  for (std::size_t index = 0; card_at(index) != nullptr; ++index) {
    const Card* card = card_at(index);
    least = std::min(least, std::max(card->stream.completed(), card->first - 1));
  }
  return least;
}

void AllWork::commit() {
  // First, so that the tick covers every card that has started by the time that it ends.
  const Tick tick = recording_++;
  add_started_cards();
  // Another commit may add a card at any time, and that card then counts for this tick too.
  for (std::size_t index = 0;; ++index) {
    Card* card = nullptr;
    {
      const LockGuard guard(lock_);
      if (index == cards_.size()) {
        submitted_ = std::max(submitted_.load(), tick);
        return;
      }
      card = cards_[index].get();
    }
    card->stream.commit_through(tick);
  }
}

bool AllWork::wait(Tick tick, std::chrono::nanoseconds timeout) {
  using std::chrono::nanoseconds;
  const auto start = std::chrono::steady_clock::now();
  for (std::size_t index = 0; card_at(index) != nullptr; ++index) {
    Card* card = card_at(index);
    const nanoseconds spent = std::chrono::steady_clock::now() - start;
    const nanoseconds left = timeout == nanoseconds::max() ? timeout : timeout - spent;
    if (card->first <= tick && !card->stream.wait(tick, left)) return false;
  }
  // Until it is submitted, another thread's commit may yet find a card for it.
  return submitted_ >= tick;
}

void AllWork::add_started_cards() {
  for (int ordinal = 0, count = api_.device_count(); ordinal < count; ++ordinal) {
    if (may_use_(ordinal) && !has(ordinal) && api_.is_started(ordinal)) add({api_, ordinal});
  }
}

void AllWork::add(const Context& context) {
  auto card = std::make_unique<Card>(context);
  card->stream.mark_transient();
  const auto same = [&](const auto& each) { return each->ordinal == card->ordinal; };
  const LockGuard guard(lock_);
  if (std::ranges::any_of(cards_, same)) return;  // Another thread was quicker.
  card->first = submitted_ + 1;
  cards_.push_back(std::move(card));
}

bool AllWork::has(int ordinal) const {
  const LockGuard guard(lock_);
  return std::ranges::any_of(cards_, [&](const auto& card) { return card->ordinal == ordinal; });
}

AllWork::Card* AllWork::card_at(std::size_t index) const {
  const LockGuard guard(lock_);
  return index < cards_.size() ? cards_[index].get() : nullptr;
}

}  // namespace lowtide::cuda
