#include "runtime/pool_defaults.hpp"

#include <algorithm>

#include "base/values.hpp"
#include "pool/maintenance.hpp"

namespace lowtide {
namespace {

struct DefaultSettings {
  std::string device;
  Settings settings;
  bool binding;
};

struct DefaultCallback {
  std::uint64_t id;
  std::string device;
  Event event;
  Callback callback;
};

struct PoolDefaults {
  std::vector<DefaultSettings> settings;
  std::vector<std::shared_ptr<const DefaultCallback>> callbacks;
  std::vector<const std::function<void(Pool&)>*> visitors;
};

constinit Immortal<PoolDefaults> defaults GUARDED_BY(shared_lock);

bool covers(std::string_view device, const Pool& pool) {
  return pool.device() == device || kind_of(pool.device()) == device;
}

void apply_to(const DefaultCallback& entry, CudaPool& each) {
  if (!covers(entry.device, each.pool)) return;
  each.subscriptions.emplace(entry.id, each.pool.subscribe(entry.event, entry.callback));
}

void apply_to(const DefaultSettings& entry, CudaPool& each) {
  if (!covers(entry.device, each.pool)) return;
  entry.binding ? each.core.change_settings(entry.settings)
                : configure_unless_set(each.pool, entry.settings);
}

void add_default(const DefaultSettings& entry) {
  if (const std::string_view kind = kind_of(entry.device); kind != "cuda" && kind != "pinned") {
    throw InvalidArgument(concat("'", entry.device, "' is not cuda, cuda:N or pinned"));
  }
  // A device's name is checked where a value names it.
  static_cast<void>(split_by_device(entry.device + "=x"));
  static_cast<void>(Config::for_device(entry.device, /*host=*/false).with(entry.settings));
  {
    const LockGuard guard(shared_lock);
    std::erase_if(defaults->settings, [&](const DefaultSettings& outdated) {
      return outdated.device == entry.device && outdated.binding == entry.binding &&
             std::ranges::equal(outdated.settings, entry.settings, {}, &Setting::name,
                                &Setting::name);
    });
    defaults->settings.push_back(entry);
    for (CudaPool* each : shared->cuda_pools()) apply_to(entry, *each);
  }
  // This may wait for a device and run callbacks.
  for (CudaPool* each : shared->cuda_pools()) {
    if (covers(entry.device, each->pool)) enforce_limit(each->core);
  }
}

/// Allocates nothing, and destroys the callback outside the lock, as that is foreign code.
void remove_default_callback(std::uint64_t id) noexcept {
  std::shared_ptr<const DefaultCallback> removed;
  decltype(CudaPool::subscriptions) ended;
  const LockGuard guard(shared_lock);
  const auto entry = std::ranges::find(defaults->callbacks, id, &DefaultCallback::id);
  if (entry == defaults->callbacks.end()) return;
  removed = std::move(*entry);
  defaults->callbacks.erase(entry);
  const auto end_subscription = [&](CudaPool* each) {
    if (each != nullptr) ended.insert(each->subscriptions.extract(id));
  };
  for (int device = 0; device < SharedPools::kMaxDevices; ++device) {
    end_subscription(shared->existing_card(device));
  }
  end_subscription(shared->existing_pinned());
}

}  // namespace

void configure_unless_set(Pool& pool, Settings settings) {
  for (const SettingState& state : pool.settings()) {
    if (state.source == "default") continue;
    std::erase_if(settings, [&](const Setting& each) { return each.name == state.name; });
  }
  PoolCore::of(pool).change_settings(settings);
}

void apply_default_settings(CudaPool& made) {
  for (const DefaultSettings& entry : defaults->settings) apply_to(entry, made);
}

void apply_default_callbacks(CudaPool& made) {
  for (const auto& entry : defaults->callbacks) apply_to(*entry, made);
  for (const auto* visit : defaults->visitors) (*visit)(made.pool);
}

void configure_shared(std::string_view device, const Settings& settings) {
  add_default({std::string(device), settings, /*binding=*/true});
}

void suggest_shared(std::string_view device, const Settings& settings) {
  add_default({std::string(device), settings, /*binding=*/false});
}

SharedSubscription::SharedSubscription(std::string_view device, Event event, Callback callback) {
  if (!callback) throw InvalidArgument("the callback is empty");
  static std::atomic<std::uint64_t> last_id = 0;
  id_ = ++last_id;
  const auto entry = std::make_shared<const DefaultCallback>(
      DefaultCallback{id_, std::string(device), event, std::move(callback)});
  try {
    const LockGuard guard(shared_lock);
    defaults->callbacks.push_back(entry);
    for (CudaPool* each : shared->cuda_pools()) apply_to(*entry, *each);
  } catch (...) {
    reset();
    throw;
  }
}

void SharedSubscription::reset() noexcept { remove_default_callback(std::exchange(id_, 0)); }

SharedVisitor::SharedVisitor(std::function<void(Pool&)> visit) : visit_(std::move(visit)) {
  const LockGuard guard(shared_lock);
  for (CudaPool* each : shared->cuda_pools()) visit_(each->pool);
  defaults->visitors.push_back(&visit_);
}

SharedVisitor::~SharedVisitor() {
  const LockGuard guard(shared_lock);
  std::erase(defaults->visitors, &visit_);
}

ScopeFigures figures_since_start(const Pool& pool) {
  const LockGuard guard(shared_lock);
  for (CudaPool* each : shared->cuda_pools()) {
    if (&each->pool == &pool) return each->since_start.figures();
  }
  throw InvalidArgument(
      concat("this ", pool.device(), " pool is not a shared CUDA or pinned pool"));
}

}  // namespace lowtide
