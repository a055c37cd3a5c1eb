#include "backend/sim/audit.hpp"

#include <algorithm>

#include "base/text.hpp"

namespace lowtide::sim {
namespace {

/// One mistake can repeat for millions of events, and the first few tell the story.
constexpr std::size_t kMaxViolations = 100;

}  // namespace

std::vector<std::string> Audit::violations() const {
  const LockGuard guard(lock_);
  return violations_;
}

bool Audit::in_use(Range range) {
  const LockGuard guard(lock_);
  forget_completed();
  return std::ranges::any_of(uses_,
                             [&](const Use& use) { return !use.range.overlap(range).empty(); });
}

void Audit::report(std::string_view call, std::string_view problem) {
  const LockGuard guard(lock_);
  if (violations_.size() < kMaxViolations) violations_.push_back(concat(call, ": ", problem));
}

void Audit::report(std::string_view call, Range range, std::string_view problem) {
  report(concat(call, " of ", range.size, " bytes at 0x", std::hex, range.begin), problem);
}

void Audit::mark_used(Range range, Progress progress, Tick tick) {
  const LockGuard guard(lock_);
  if (uses_.size() == uses_.capacity()) {
    forget_completed();
    uses_.reserve(2 * uses_.size());  // Keeps sweeps rare when most work stays incomplete.
  }
  uses_.push_back({range, std::move(progress), tick});
}

void Audit::check_not_capturing(std::string_view call) {
  if (capturing_) report(call, "a graph is being captured");
}

void Audit::check_unused(std::string_view call, Range range) {
  if (in_use(range)) report(call, range, "incomplete work uses it");
}

void Audit::forget_completed() {
  std::erase_if(uses_, [](const Use& use) { return *use.progress >= use.tick; });
}

}  // namespace lowtide::sim
