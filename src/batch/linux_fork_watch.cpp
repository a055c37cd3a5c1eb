#include "batch/linux_fork_watch.hpp"

#include <unistd.h>

#include <exception>

namespace lowtide::batch {
namespace {

constexpr const char* kForksName = "lowtide-forks";

}  // namespace

void ForkWatch::before_fork() noexcept {
  bool tracked = false;
  try {
    tracked = make_token();
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): out of descriptors.
  }
  if (!tracked)
    untracked_ = Range::between(untracked_.empty() ? next_ : untracked_.begin, next_ + 1);
  ++next_;
}

bool ForkWatch::make_token() {
  if (!file_) file_.emplace(MemoryFile::create(kForksName));
  if (!file_->descriptor().is_open()) return false;
  {
    const auto description = MemoryFile::open(::getpid(), file_->descriptor().number(), kForksName);
    if (!description || !description->lock({next_, 1})) return false;
    token_ = std::make_unique<Mapping>(*description, Range{0, 1});
  }
  return file_->is_locked({next_, 1});  // A sandbox may let the lock go with the descriptor.
}

bool ForkWatch::any_alive(Range forks) const {
  if (forks.empty()) return false;
  return !forks.overlap(untracked_).empty() || !file_ || file_->is_locked(forks);
}

}  // namespace lowtide::batch
