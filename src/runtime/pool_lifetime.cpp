// A Pool is a core that has joined the process: its registry, its thread and its other pools.
#include <tuple>

#include "backend/host/host_backend.hpp"
#include "runtime/background.hpp"
#include "runtime/registry.hpp"
#include "runtime/sibling_rung.hpp"

namespace lowtide {

Pool::Pool(const Settings& settings)
    : Pool(std::make_unique<PoolCore>(std::make_unique<host::HostBackend>(), settings)) {}

Pool::Pool(std::unique_ptr<PoolCore> core) : core_(std::move(core)) {
  PoolCore& pool = *core_;
  {
    const LockGuard guard(pool.lock);
    if (!pool.has_own_clock()) {
      pool.schedule.scheduler = &background::scheduler();
      pool.share.enable(&background::wake);
      pool.share_budget(pool.config);
    }
    if (pool.traits.budget_key != nullptr) {
      pool.ladder.add({Rung::Cost::kSiblings, &draw_on_siblings});
    }
  }
  if (!pool.traits.host) background::stop_at_exit();
  registry::add(pool);
}

Pool::~Pool() {
  registry::remove(*core_);
  // Its heaps, streams and back end would all call the dead driver as they were destroyed.
  if (core_->orphaned()) std::ignore = core_.release();
}

}  // namespace lowtide
