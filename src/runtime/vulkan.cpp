#include "lowtide/vulkan.hpp"

#include <tuple>
#include <utility>
#include <vector>

#include "backend/vulkan/streams.hpp"
#include "backend/vulkan/vulkan_backend.hpp"
#include "pool/pool_core.hpp"

namespace lowtide::vulkan {

struct Device::State {
  /// A pool, and the back end that it owns.
  struct Kind {
    Kind(std::unique_ptr<VulkanBackend> owned, const Settings& settings)
        : backend(*owned), pool(std::make_unique<PoolCore>(std::move(owned), settings)) {}

    const VulkanBackend& backend;
    Pool pool;
  };

  State(Connection connection, const Options& options)
      : context(std::make_shared<Context>(std::move(connection), options)),
        local(std::make_unique<VulkanBackend>(context, Memory::kDevice), options.settings),
        shared(std::make_unique<VulkanBackend>(context, Memory::kShared), options.settings) {}

  template <typename S>
  std::shared_ptr<S> remember(std::shared_ptr<S> stream) {
    const LockGuard guard(streams_lock);
    std::erase_if(streams, [](const auto& each) { return each.expired(); });
    streams.emplace_back(stream);
    return stream;
  }

  std::shared_ptr<Context> context;
  Kind local;
  Kind shared;
  Lock streams_lock{Rank::kLeaf};
  std::vector<std::weak_ptr<Stream>> streams GUARDED_BY(streams_lock);
};

Device::Device(const Options& options, std::optional<std::uint32_t> index)
    : state_(std::make_unique<State>(Connection(options, index), options)) {}

Device::Device(const Handles& handles, const Options& options)
    : state_(std::make_unique<State>(Connection(options, handles), options)) {}

Device::~Device() NO_LOCK_ANALYSIS {
  if (PoolCore::of(state_->local.pool).orphaned()) {
    std::ignore = state_.release();  // Destroying it would call the dead driver.
    return;
  }
  for (const auto& each : state_->streams) {
    if (const auto stream = each.lock()) drain(*stream);
  }
}

const Handles& Device::handles() const noexcept { return state_->context->handles; }

Pool& Device::pool(Memory memory) const noexcept {
  return memory == Memory::kShared ? state_->shared.pool : state_->local.pool;
}

Region Device::locate(Memory memory, const void* block) const {
  return VulkanBackend::region(pool(memory).locate(block), pool(memory).block_size(block));
}

void Device::flush(const void* block) const {
  state_->shared.backend.flush(locate(Memory::kShared, block));
}

void Device::invalidate(const void* block) const {
  state_->shared.backend.invalidate(locate(Memory::kShared, block));
}

std::shared_ptr<CommandStream> Device::create_stream() {
  return state_->remember(make_command_stream(state_->context));
}

std::shared_ptr<Timeline> Device::create_timeline(Submit submit) {
  return state_->remember(make_timeline(state_->context, std::move(submit)));
}

}  // namespace lowtide::vulkan
