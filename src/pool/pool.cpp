#include "lowtide/pool.hpp"

#include <tuple>

#include "backend/host/host_backend.hpp"
#include "pool/pool_core.hpp"

namespace lowtide {

Pool::Pool(const Settings& settings)
    : Pool(std::make_unique<PoolCore>(std::make_unique<host::HostBackend>(), settings)) {}

Pool::Pool(std::unique_ptr<PoolCore> core) : core_(std::move(core)) {}

Pool::~Pool() {
  // Its heaps, streams and back end would all call the dead driver as they were destroyed.
  if (core_->orphaned()) std::ignore = core_.release();
}

void* Pool::allocate(std::size_t size) { return to_pointer(core_->allocate(size)); }

void* Pool::allocate(std::size_t size, const Request& request) {
  return to_pointer(core_->allocate(size, request));
}

void Pool::deallocate(void* block) { core_->deallocate(to_address(block)); }

std::size_t Pool::block_size(const void* block) const {
  return core_->block_size(to_address(block));
}

std::size_t Pool::empty_cache() { return core_->empty_cache(); }

std::size_t Pool::collect() { return core_->collect(); }

void Pool::record_stream(void* block, Stream& stream) {
  core_->record_stream(to_address(block), stream);
}

PrivatePool Pool::create_private_pool() { return core_->create_private_pool(); }

void Pool::release_private_pool(PrivatePool pool) { core_->release_private_pool(pool); }

void Pool::begin_capture() { core_->begin_capture(); }

void Pool::end_capture() { core_->end_capture(); }

Location Pool::locate(const void* block) const { return core_->locate(to_address(block)); }

std::vector<Segment> Pool::layout() const { return core_->layout(); }

Subscription Pool::subscribe(Event event, Callback callback) {
  return {*this, core_->subscribe(event, std::move(callback))};
}

void Subscription::reset() noexcept {
  if (pool_ != nullptr) PoolCore::of(*std::exchange(pool_, nullptr)).unsubscribe(id_);
}

Usage Pool::usage() const { return core_->usage(); }

Stats Pool::stats() const { return core_->stats(); }

void Pool::reset_peaks() { core_->reset_peaks(); }

void Pool::configure(const Settings& settings) { core_->configure(settings); }

std::vector<SettingState> Pool::settings() const { return core_->settings(); }

const std::string& Pool::device() const { return core_->traits().name; }

}  // namespace lowtide
