#include "capi/cuda_pools.hpp"

#include <pthread.h>

#include <charconv>

#include "backend/host/host_backend.hpp"
#include "capi/pool_defaults.hpp"

namespace lowtide::cuda {
namespace {

/// CUDA's own allocators wait without end, and a stream may wait minutes for another rank.
constexpr const char* kWaitTimeout = "1800";

[[maybe_unused]] const int kForkHandled =
    pthread_atfork(nullptr, nullptr, [] { Pools::instance().after_fork_in_child(); });

void commit_when_possible(StreamBook::Timelines timelines) {
  Pools::instance().outside_captures([leaving = std::move(timelines)] {
    for (const auto& timeline : leaving) timeline->commit();
  });
}

}  // namespace

Card::Card(const Context& own, std::unique_ptr<CudaBackend> owned)
    : context(own),
      backend(*owned),
      streams(own, &commit_when_possible),
      pool(std::make_unique<PoolCore>(std::move(owned), Settings{})) {}

constinit Pools::Immortal Pools::immortal;

void Pools::after_fork_in_child() {
  forked_ = started_;
  for (int device = 0; device < card_limit_; ++device) {
    if (const Card* found = existing(device)) found->backend.owned_ranges().after_fork_in_child();
  }
  if (pinned_ != nullptr) pinned_owned_ranges_->after_fork_in_child();
}

void Pools::require_no_fork() const {
  if (!forked_) return;
  throw InvalidArgument(
      "CUDA cannot be used in the child of a fork: start the process with spawn or exec instead");
}

Card& Pools::make_card(int device) {
  require_no_fork();
  started_ = true;
  const std::scoped_lock guard(mutex_);
  if (Card* found = existing(device); found != nullptr) return *found;
  const Context context(device);
  std::atomic<Card*>& slot = cards_.at(static_cast<std::size_t>(device));
  auto card = std::make_unique<Card>(context, virtual_memory_);
  adopt(card->pool);
  only_card_ = card_limit_ == 0 ? &PoolCore::of(card->pool) : nullptr;
  card_limit_ = std::max(card_limit_.load(), device + 1);
  slot = card.get();
  return *card.release();
}

Pool& Pools::pinned() {
  require_no_fork();
  if (pinned_ != nullptr) return *pinned_;
  started_ = true;
  const std::scoped_lock guard(mutex_);
  if (pinned_ != nullptr) return *pinned_;
  auto backend =
      std::make_unique<PinnedBackend>(Context::any(), std::make_unique<host::HostBackend>());
  pinned_owned_ranges_ = &backend->owned_ranges();
  auto pool = std::make_unique<Pool>(std::make_unique<PoolCore>(std::move(backend), Settings{}));
  adopt(*pool);
  pinned_ = pool.release();
  return *pinned_;
}

void Pools::adopt(Pool& pool) const {
  for (int capture = 0; capture < captures_; ++capture) pool.begin_capture();
  suggest_shared(pool.device(), {{"wait_timeout", kWaitTimeout}});
  capi::adopt_defaults(pool);
}

Pool* Pools::named(std::string_view name) {
  if (name == kPinnedName) return &pinned();
  const std::string prefix = concat(kKind, ':');
  if (!name.starts_with(prefix)) return nullptr;
  int device = 0;
  const char* const end = name.data() + name.size();
  const auto parsed = std::from_chars(name.data() + prefix.size(), end, device);
  if (parsed.ec != std::errc{} || parsed.ptr != end) return nullptr;
  return &card(device).pool;
}

std::vector<Pool*> Pools::all() const {
  std::vector<Pool*> pools;
  for (int device = 0; device < card_limit_; ++device) {
    if (Card* found = existing(device); found != nullptr) pools.push_back(&found->pool);
  }
  if (pinned_ != nullptr) pools.push_back(pinned_);
  return pools;
}

Pools::Owner Pools::owner_of(Address address) const {
  for (int device = 0; device < card_limit_; ++device) {
    Card* found = existing(device);
    if (found != nullptr && found->backend.owned_ranges().contains(address))
      return {&found->pool, device};
  }
  Pool* pool = pinned_;
  return {pool != nullptr && pinned_owned_ranges_->contains(address) ? pool : nullptr};
}

Pools::Owner Pools::required_owner_of(Address address) const {
  const Owner owner = owner_of(address);
  if (owner.pool != nullptr) return owner;
  throw ForeignPointer(concat(to_pointer(address), " did not come from a CUDA pool"));
}

void Pools::deallocate(Address block) const {
  if (block == 0) return;
  PoolCore::of(*required_owner_of(block).pool).deallocate(block);
}

void Pools::begin_capture() {
  require_no_fork();
  started_ = true;
  const std::scoped_lock guard(mutex_);
  for (Pool* pool : all()) pool->begin_capture();
  ++captures_;
}

void Pools::end_capture() {
  require_no_fork();
  const std::scoped_lock guard(mutex_);
  if (captures_ == 0) throw InvalidArgument("end_capture without a begin_capture");
  for (Pool* pool : all()) pool->end_capture();
  if (--captures_ > 0) return;
  for (const auto& work : std::exchange(put_off_, {})) {
    try {
      work();
    } catch (const std::exception& error) {
      say("could not release memory after the capture: ", error.what());
    }
  }
}

void Pools::outside_captures(std::function<void()> work) {
  const std::scoped_lock guard(mutex_);
  if (captures_ > 0) {
    put_off_.push_back(std::move(work));
  } else {
    work();
  }
}

}  // namespace lowtide::cuda
