#include "capi/pool_defaults.hpp"

#include <pthread.h>

#include <algorithm>
#include <list>
#include <map>
#include <mutex>

#include "base/config.hpp"
#include "base/text.hpp"
#include "base/values.hpp"
#include "capi/status.hpp"

namespace lowtide {
namespace {

struct Member {
  explicit Member(Pool& joining) : pool(joining), since_start(joining) {}

  Pool& pool;
  PeakScope since_start;
};

struct DefaultSettings {
  std::string device;
  Settings settings;
  bool binding;
};

struct DefaultCallback {
  std::string device;
  Event event;
  Callback callback;
  std::vector<Subscription> subscriptions;
};

struct PoolDefaults {
  std::recursive_mutex mutex;  // A pool that is being configured may call back.
  std::list<Member> members;
  std::vector<DefaultSettings> settings;
  std::map<std::uint64_t, DefaultCallback> callbacks;
  std::vector<const std::function<void(Pool&)>*> visitors;
  std::uint64_t last_id = 0;
};

PoolDefaults& defaults() {
  // Like the pools, it outlives `main`. Their fork handlers are older, so these lock first.
  static auto* const instance = [] {
    pthread_atfork([] { defaults().mutex.lock(); }, [] { defaults().mutex.unlock(); },
                   [] { new (&defaults().mutex) std::recursive_mutex; });
    return new PoolDefaults;
  }();
  return *instance;
}

bool covers(std::string_view device, const Pool& pool) {
  return pool.device() == device || kind_of(pool.device()) == device;
}

void apply_to(DefaultCallback& entry, Pool& pool) {
  if (!covers(entry.device, pool)) return;
  entry.subscriptions.push_back(pool.subscribe(entry.event, entry.callback));
}

void apply_to(const DefaultSettings& entry, Pool& pool) {
  if (!covers(entry.device, pool)) return;
  Settings settings = entry.settings;
  for (const SettingState& state : entry.binding ? std::vector<SettingState>{} : pool.settings()) {
    if (state.source == "default") continue;
    std::erase_if(settings, [&](const Setting& each) { return each.name == state.name; });
  }
  pool.configure(settings);
}

void add_default(const DefaultSettings& entry) {
  if (const std::string_view kind = kind_of(entry.device); kind != "cuda" && kind != "pinned") {
    throw InvalidArgument(concat("'", entry.device, "' is not cuda, cuda:N or pinned"));
  }
  // A device's name is checked where a value names it.
  static_cast<void>(split_by_device(entry.device + "=x"));
  static_cast<void>(Config::for_device(entry.device, /*host=*/false).with(entry.settings));
  PoolDefaults& all = defaults();
  const std::scoped_lock guard(all.mutex);
  std::erase_if(all.settings, [&](const DefaultSettings& outdated) {
    return outdated.device == entry.device && outdated.binding == entry.binding &&
           std::ranges::equal(outdated.settings, entry.settings, {}, &Setting::name,
                              &Setting::name);
  });
  all.settings.push_back(entry);
  for (const Member& member : all.members) apply_to(entry, member.pool);
}

}  // namespace

void configure_shared(std::string_view device, const Settings& settings) {
  add_default({std::string(device), settings, /*binding=*/true});
}

void suggest_shared(std::string_view device, const Settings& settings) {
  add_default({std::string(device), settings, /*binding=*/false});
}

SharedSubscription::SharedSubscription(std::string_view device, Event event, Callback callback) {
  if (!callback) throw InvalidArgument("the callback is empty");
  DefaultCallback entry{std::string(device), event, std::move(callback), {}};
  PoolDefaults& all = defaults();
  const std::scoped_lock guard(all.mutex);
  for (const Member& member : all.members) apply_to(entry, member.pool);
  id_ = ++all.last_id;
  all.callbacks.emplace(id_, std::move(entry));
}

void SharedSubscription::reset() noexcept {
  const std::scoped_lock guard(defaults().mutex);
  defaults().callbacks.erase(std::exchange(id_, 0));
}

SharedVisitor::SharedVisitor(std::function<void(Pool&)> visit) : visit_(std::move(visit)) {
  const std::scoped_lock guard(defaults().mutex);
  for (const Member& member : defaults().members) visit_(member.pool);
  defaults().visitors.push_back(&visit_);
}

SharedVisitor::~SharedVisitor() {
  const std::scoped_lock guard(defaults().mutex);
  std::erase(defaults().visitors, &visit_);
}

ScopeFigures figures_since_start(const Pool& pool) {
  const std::scoped_lock guard(defaults().mutex);
  for (Member& member : defaults().members) {
    if (&member.pool == &pool) return member.since_start.figures();
  }
  throw InvalidArgument(
      concat("this ", pool.device(), " pool is not a shared CUDA or pinned pool"));
}

void capi::adopt_defaults(Pool& pool) {
  PoolDefaults& all = defaults();
  const std::scoped_lock guard(all.mutex);
  // First, since only this can be refused, and the pool is then destroyed.
  for (const DefaultSettings& entry : all.settings) apply_to(entry, pool);
  for (auto& [id, entry] : all.callbacks) apply_to(entry, pool);
  for (const auto* visit : all.visitors) (*visit)(pool);
  all.members.emplace_back(pool);
}

}  // namespace lowtide

lowtide_status lowtide_configure_shared(const char* device, const lowtide_setting* settings,
                                        size_t count) {
  using namespace lowtide::capi;
  return guarded([&] {
    lowtide::configure_shared(&required(device, "device"), to_settings(settings, count));
  });
}
