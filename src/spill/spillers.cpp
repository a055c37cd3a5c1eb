#include "spill/spillers.hpp"

#include "base/immortal.hpp"
#include "lowtide/spill.hpp"
#include "spill/disk_level.hpp"
#include "spill/pinned_level.hpp"

namespace lowtide::spill {
namespace {

/// Null while spilling is off. None is ever freed, so that a write can read it with no lock.
constinit std::atomic<const std::string*> chosen_folder = nullptr;
/// The host's, and then each card's. None is ever destroyed.
constinit std::array<std::atomic<Spiller*>, 1 + SharedPools::kMaxDevices> spillers{};
constinit Immortal<std::mutex> making;

const ForkHandler kLockSpillers(
    Rank::kSpill,
    [] {
      making->lock();
      for (Spiller* each : spillers) {
        if (each != nullptr) each->before_fork();
      }
    },
    [](bool in_child) {
      for (Spiller* each : spillers) {
        if (each != nullptr) each->after_fork(in_child);
      }
      making->unlock();
    });

template <typename MakeLevel>
Spiller* find_or_make(std::size_t index, Pool& pool, const lowtide_storage_calls& calls,
                      const MakeLevel& make_level) {
  if (Spiller* found = spillers[index]) return found;
  const std::scoped_lock guard(*making);
  if (spillers[index] == nullptr) {
    spillers[index] = new Spiller(PoolCore::of(pool), make_level(), calls);
  }
  return spillers[index];
}

}  // namespace

Spiller* spiller_of(Address block, const lowtide_storage_calls& calls) {
  if (chosen_folder == nullptr) return nullptr;
  if (Pool* host = shared->existing_host(); host != nullptr && PoolCore::of(*host).owns(block)) {
    return find_or_make(0, *host, calls, [] {
      return std::make_unique<DiskLevel>([] { return *chosen_folder.load(); });
    });
  }
  Card* card = shared->existing_card(shared->owner_of(block).device);
  if (card == nullptr || card->core.orphaned() || shared->captures.capturing()) return nullptr;
  return find_or_make(1 + static_cast<std::size_t>(card->context.ordinal()), card->pool, calls,
                      [&] { return std::make_unique<PinnedLevel>(*card); });
}

}  // namespace lowtide::spill

std::string lowtide::enable_spilling(const std::string& folder) {
  const std::string* former = spill::chosen_folder;
  if (former != nullptr && (folder.empty() || folder == *former)) return *former;
  return *(spill::chosen_folder = new std::string(spill::usable_folder(folder)));
}
