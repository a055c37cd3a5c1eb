#include "runtime/shared_pools.hpp"

#include <charconv>

#include "backend/host/host_backend.hpp"
#include "base/fork.hpp"
#include "runtime/pool_defaults.hpp"

namespace lowtide {

constinit Immortal<SharedPools> shared;
constinit RecursiveLock shared_lock{Rank::kSharedPools};

namespace {

/// CUDA's own allocators wait without end, and a stream may wait minutes for another rank.
constexpr const char* kCudaWaitTimeout = "1800";

const ForkHandler kLockSharedPools(
    Rank::kSharedPools, []() NO_LOCK_ANALYSIS { shared_lock.lock(); },
    [](bool in_child) NO_LOCK_ANALYSIS {
      shared->after_fork(in_child);
      shared_lock.unlock();
    });

void commit_when_possible(cuda::StreamMap::Timelines timelines) {
  shared->captures.outside_captures([leaving = std::move(timelines)] {
    for (const auto& timeline : leaving) timeline->commit();
  });
}

/// Making a pool calls the driver, so it happens outside the lock. Threads that race each make one,
/// and the first to get here wins.
template <typename Made>
Made& publish(std::atomic<Made*>& slot, std::unique_ptr<Made>& made) REQUIRES(shared_lock) {
  if (slot != nullptr) return *slot;
  configure_unless_set(made->pool, {{"wait_timeout", kCudaWaitTimeout}});
  apply_default_settings(*made);
  Made* kept = made.release();  // Even if a visitor throws, an earlier one may still refer to it.
  apply_default_callbacks(*kept);
  slot = kept;
  return *kept;
}

}  // namespace

CudaPool::CudaPool(std::unique_ptr<Backend> owned)
    : pool(std::make_unique<PoolCore>(std::move(owned), Settings{}, Clock{}, &shared->captures)) {}

Card::Card(const cuda::Context& own, bool virtual_memory)
    : CudaPool(std::make_unique<cuda::CudaBackend>(own, virtual_memory)),
      context(own),
      backend(static_cast<cuda::CudaBackend&>(*core.backend)),
      streams(own, &commit_when_possible) {}

void SharedPools::require_no_fork() const {
  if (!forked_) return;
  throw InvalidArgument(
      "CUDA cannot be used in the child of a fork: start the process with spawn or exec instead");
}

void SharedPools::begin_using_cuda() {
  require_no_fork();
  uses_cuda_ = true;
}

// It takes no lock, so that it can serve any thread at any time.
Pool& SharedPools::host() {
  Pool* found = host_;
  if (found != nullptr) return *found;
  const preload::Bypass bypass;
  auto made = std::make_unique<Pool>();
  return host_.compare_exchange_strong(found, made.get()) ? *made.release() : *found;
}

Pool& SharedPools::pinned() {
  require_no_fork();
  if (CudaPool* found = pinned_) return found->pool;
  begin_using_cuda();
  auto made = std::make_unique<CudaPool>(std::make_unique<cuda::PinnedBackend>(
      cuda::Context::any(cuda::Driver::load()), std::make_unique<host::HostBackend>()));
  const LockGuard guard(shared_lock);
  return publish(pinned_, made).pool;
}

Card& SharedPools::make_card(int device) {
  begin_using_cuda();
  auto made = std::make_unique<Card>(cuda::Context(cuda::Driver::load(), device), virtual_memory_);
  std::atomic<Card*>& slot = cards_.at(static_cast<std::size_t>(device));
  const LockGuard guard(shared_lock);
  card_limit_ = std::max(card_limit_.load(), device + 1);
  Card& card = publish(slot, made);
  const auto count =
      std::ranges::count_if(cards_, [](const Card* each) { return each != nullptr; });
  only_card_ = count == 1 ? &card.core : nullptr;
  return card;
}

Pool& SharedPools::named(std::string_view name) {
  if (name == host::kDeviceName) {
    host_was_named_ = true;
    return host();
  }
  if (name == cuda::kPinnedName) return pinned();
  if (const std::string prefix = concat(cuda::kKind, ':'); name.starts_with(prefix)) {
    int device = 0;
    const char* const end = name.data() + name.size();
    const auto parsed = std::from_chars(name.data() + prefix.size(), end, device);
    if (parsed.ec == std::errc{} && parsed.ptr == end) return card(device).pool;
  }
  throw InvalidArgument(concat("there is no device '", name,
                               "'; the devices are: cpu, pinned, cuda:0, cuda:1 and so on"));
}

std::vector<CudaPool*> SharedPools::cuda_pools() const {
  std::vector<CudaPool*> pools;
  for (int device = 0; device < card_limit_; ++device) {
    if (Card* found = existing_card(device)) pools.push_back(found);
  }
  if (CudaPool* found = pinned_) pools.push_back(found);
  return pools;
}

SharedPools::Owner SharedPools::owner_of(Address address) const {
  for (int device = 0; device < card_limit_; ++device) {
    Card* found = existing_card(device);
    if (found != nullptr && found->core.owns(address)) return {&found->pool, device};
  }
  CudaPool* found = pinned_;
  return {found != nullptr && found->core.owns(address) ? &found->pool : nullptr};
}

SharedPools::Owner SharedPools::required_owner_of(Address address) const {
  const Owner owner = owner_of(address);
  if (owner.pool != nullptr) return owner;
  throw ForeignPointer(concat(to_pointer(address), " did not come from a CUDA pool"));
}

Pool& shared_pool(std::string_view device) { return shared->named(device); }

std::vector<Pool*> shared_pools() {
  std::vector<Pool*> pools;
  if (Pool* host = shared->existing_host()) pools.push_back(host);
  for (CudaPool* each : shared->cuda_pools()) pools.push_back(&each->pool);
  return pools;
}

}  // namespace lowtide
