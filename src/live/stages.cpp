#include "live/stages.hpp"

#include <map>
#include <utility>

#include "base/fork.hpp"
#include "base/immortal.hpp"
#include "lowtide/live.hpp"

namespace lowtide {
namespace {

/// No viewer shows more.
constexpr std::size_t kLongestStagePath = 200;

struct NamedStage {
  std::string name;
  std::uint64_t parent;
};

constinit Lock stages_lock{Rank::kLeaf};
constinit std::uint64_t stages_opened GUARDED_BY(stages_lock) = 0;
Immortal<std::map<std::uint64_t, NamedStage>> open_stages GUARDED_BY(stages_lock);

const ForkHandler kLockStages(
    Rank::kLeaf, []() NO_LOCK_ANALYSIS { stages_lock.lock_beside_peers(); },
    [](bool /*in_child*/) NO_LOCK_ANALYSIS { stages_lock.unlock(); });

}  // namespace

OpenStage::OpenStage(std::string_view name, const OpenStage* parent) {
  const LockGuard guard(stages_lock);
  number_ = ++stages_opened;
  open_stages->emplace_hint(open_stages->end(), number_,
                            NamedStage{std::string(name.substr(0, kLongestStagePath)),
                                       parent != nullptr ? parent->number_ : 0});
}

void OpenStage::close() noexcept {
  const LockGuard guard(stages_lock);
  open_stages->erase(std::exchange(number_, 0));
}

// The inner stages say the most, so the outer ones are left off a path that is too long.
std::string live::open_stage_path() {
  const LockGuard guard(stages_lock);
  if (open_stages->empty()) return "";
  const NamedStage& innermost = open_stages->rbegin()->second;
  std::string path = innermost.name;
  for (auto outer = open_stages->find(innermost.parent);
       outer != open_stages->end() && outer->second.name.size() + path.size() < kLongestStagePath;
       outer = open_stages->find(outer->second.parent)) {
    path.insert(0, outer->second.name + '/');
  }
  return path;
}

}  // namespace lowtide
