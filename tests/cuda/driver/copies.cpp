// The work that touches memory, and the checks of its addresses.
#include <sys/mman.h>

#include "machine.hpp"
#include "standin.h"

namespace standin {
namespace {

/// A copy reaches any plain allocation, through the host if need be. A kernel needs peer access.
enum class Engine : std::uint8_t { copy, kernel };

/// Checked addresses. With no regions, they are the host's pageable memory.
struct Range {
  Address start;
  std::size_t size;
  Regions regions;

  [[nodiscard]] bool pageable() const { return regions.empty(); }
  [[nodiscard]] Use use(bool writes) const { return {start, size, writes, regions}; }

  /// Calls `on_host` or `on_device` for each stretch of [offset, offset + length).
  void visit(std::size_t offset, std::size_t length, const auto& on_host,
             const auto& on_device) const {
    const Address first = start + offset;
    if (pageable() || !regions[0]->backing) {
      on_host(reinterpret_cast<std::byte*>(first));
      return;
    }
    for (const auto& region : regions) {
      const Address from = std::max(first, region->start);
      const Address to = std::min(first + length, region->end());
      if (from < to) on_device(*region->backing, from - region->start, from - first, to - from);
    }
  }

  void read(std::size_t offset, std::span<std::byte> to) const {
    visit(
        offset, to.size(), [&](std::byte* host) { std::memcpy(to.data(), host, to.size()); },
        [&](const Backing& backing, std::size_t at, std::size_t done, std::size_t length) {
          backing.read(at, &to[done], length);
        });
  }

  /// Zeros take no memory, so that a test may fill a large card with them.
  void write(std::size_t offset, std::span<const std::byte> from) const {
    const bool zeros =
        from[0] == std::byte{} && std::memcmp(from.data(), from.data() + 1, from.size() - 1) == 0;
    visit(
        offset, from.size(), [&](std::byte* host) { std::memcpy(host, from.data(), from.size()); },
        [&](const Backing& backing, std::size_t at, std::size_t done, std::size_t length) {
          if (zeros)
            backing.zero(at, length);
          else
            backing.write(at, &from[done], length);
        });
  }
};

constexpr std::size_t kChunk = std::size_t{1} << 20;

/// Tells pageable memory from the address of an allocation that was freed.
bool host_has(Address address) {
  return msync(reinterpret_cast<void*>(address - address % host_page()), 1, MS_ASYNC) == 0;
}

bool may_reach(const Region& region, int device, int access, Engine engine) {
  if (region.kind == Region::Kind::mapped) return (region.access[device] & access) == access;
  if (region.kind != Region::Kind::allocated || engine == Engine::copy) return true;
  return region.backing->device() == device || device_at(device).peers[region.backing->device()];
}

Range checked(Address start, std::size_t size, int device, int access, Engine engine) {
  Range range{start, size};
  if (engine == Engine::copy && !region_at(start) && !is_reserved(start, 1)) {
    require(host_has(start), kIllegalAddress, "no memory is at the address");
    return range;
  }
  for (Address at = start; at < start + size; at = range.regions.back()->end()) {
    const auto region = region_at(at);
    require(region != nullptr, kIllegalAddress, "no memory is at the address");
    require(region->kind == Region::Kind::mapped || start + size <= region->end(), kIllegalAddress,
            "the range passes the end of its allocation");
    require(may_reach(*region, device, access, engine), kIllegalAddress,
            "the device was not granted access to the memory");
    range.regions.push_back(region);
  }
  return range;
}

struct Side {
  Address start;
  std::optional<int> device;  ///< That of the stream, unless a copy between peers names another.
};

void copy(Side to, Side from, std::size_t size, Handle handle) {
  const auto stream = stream_at(handle);
  if (size == 0) return;
  const auto check = [size, device = stream->device](Side side, int access) {
    return checked(side.start, size, side.device.value_or(device), access, Engine::copy);
  };
  // A pageable source is read before the call returns, and a pageable target is written.
  std::shared_ptr<std::vector<std::byte>> staged;
  if (!stream->capture && check(from, kRead).pageable()) {
    const auto* first = reinterpret_cast<const std::byte*>(from.start);
    staged = std::make_shared<std::vector<std::byte>>(first, first + size);
  }
  submit(stream, [=] {
    const Range target = check(to, kReadWrite);
    const Range source = check(from, kRead);
    std::vector<Use> uses = {target.use(true), source.use(false)};
    std::erase_if(uses, [](const Use& use) { return use.regions.empty(); });
    const auto run = [=] {
      if (staged) {
        target.write(0, *staged);
        return;
      }
      std::vector<std::byte> chunk;
      for (std::size_t done = 0; done < size; done += kChunk) {
        chunk.resize(std::min(kChunk, size - done));
        source.read(done, chunk);
        target.write(done, chunk);
      }
    };
    return Operation{run, uses, "a copy"};
  });
  if (!stream->capture && check(to, kReadWrite).pageable()) finish_stream(stream);
}

void copy_and_wait(Address to, Address from, std::size_t size) {
  forbid_if_capturing();
  copy({to}, {from}, size, kLegacyStream);
  finish_stream(stream_at(kLegacyStream));
}

template <typename Word>
void fill(Address start, Word word, std::size_t count, Handle handle) {
  const auto stream = stream_at(handle);
  const std::size_t size = count * sizeof(Word);
  require(start % sizeof(Word) == 0, kInvalidValue, "the address is misaligned");
  submit(stream, [=, device = stream->device] {
    const Range target = checked(start, size, device, kReadWrite, Engine::kernel);
    const auto run = [=] {
      const std::vector<Word> words(std::min(count, kChunk / sizeof(Word)), word);
      for (std::size_t done = 0; done < size; done += kChunk)
        target.write(done, std::as_bytes(std::span(words)).first(std::min(kChunk, size - done)));
    };
    return Operation{run, {target.use(true)}, "a fill"};
  });
}

bool was_vacated(Address address) {
  const bool found = std::ranges::any_of(machine().vacated, [&](const auto& range) {
    return range.first <= address && address < range.second;
  });
  return found && (is_reserved(address, 1) || !host_has(address));
}

bool is_pointer(const StandinUse& use, int device) {
  using Doubt = StandinUse::Doubt;
  if (use.doubt == Doubt::none) return true;
  if (const auto region = region_at(use.start))
    return use.doubt == Doubt::some || may_reach(*region, device, kRead, Engine::kernel);
  return use.doubt == Doubt::some && was_vacated(use.start);
}

void launch(Handle handle, const char* name, const std::vector<StandinUse>& uses) {
  const auto stream = stream_at(handle);
  submit(stream, [=, device = stream->device] {
    Operation kernel{.name = name};
    for (const StandinUse& use : uses) {
      if (!is_pointer(use, device)) continue;
      const int access = use.writes ? kReadWrite : kRead;
      kernel.uses.push_back(
          checked(use.start, use.size, device, access, Engine::kernel).use(use.writes));
    }
    return kernel;
  });
}

}  // namespace

extern "C" {

int standin_launch(void* stream, const char* name, const StandinUse* uses, std::size_t count) {
  return call("cuLaunchKernel", Needs::context,
              [&] { launch(reinterpret_cast<Handle>(stream), name, {uses, uses + count}); });
}

int standin_use(void* stream, const void* start, std::size_t size, int writes) {
  const StandinUse use{reinterpret_cast<Address>(start), size, writes != 0,
                       StandinUse::Doubt::none};
  return standin_launch(stream, "a kernel", &use, 1);
}

Result cuMemcpyAsync(Address to, Address from, std::size_t size, Handle stream) {
  return call(__func__, Needs::context, [&] { copy({to}, {from}, size, stream); });
}

Result cuMemcpyHtoDAsync_v2(Address to, Address from, std::size_t size, Handle stream) {
  return call(__func__, Needs::context, [&] { copy({to}, {from}, size, stream); });
}

Result cuMemcpyDtoHAsync_v2(Address to, Address from, std::size_t size, Handle stream) {
  return call(__func__, Needs::context, [&] { copy({to}, {from}, size, stream); });
}

Result cuMemcpyDtoDAsync_v2(Address to, Address from, std::size_t size, Handle stream) {
  return call(__func__, Needs::context, [&] { copy({to}, {from}, size, stream); });
}

Result cuMemcpyPeerAsync(Address to, Handle to_context, Address from, Handle from_context,
                         std::size_t size, Handle stream) {
  return call(__func__, Needs::context, [&] {
    copy({to, device_of(to_context)}, {from, device_of(from_context)}, size, stream);
  });
}

Result cuMemcpy(Address to, Address from, std::size_t size) {
  return call(__func__, Needs::context, [&] { copy_and_wait(to, from, size); });
}

Result cuMemcpyHtoD_v2(Address to, Address from, std::size_t size) {
  return call(__func__, Needs::context, [&] { copy_and_wait(to, from, size); });
}

Result cuMemcpyDtoH_v2(Address to, Address from, std::size_t size) {
  return call(__func__, Needs::context, [&] { copy_and_wait(to, from, size); });
}

// These three return before the work is done, whatever their names suggest.

Result cuMemcpyDtoD_v2(Address to, Address from, std::size_t size) {
  return call(__func__, Needs::context, [&] { copy({to}, {from}, size, kLegacyStream); });
}

Result cuMemsetD8_v2(Address start, std::uint8_t byte, std::size_t count) {
  return call(__func__, Needs::context, [&] { fill(start, byte, count, kLegacyStream); });
}

Result cuMemsetD32_v2(Address start, std::uint32_t word, std::size_t count) {
  return call(__func__, Needs::context, [&] { fill(start, word, count, kLegacyStream); });
}

Result cuMemsetD8Async(Address start, std::uint8_t byte, std::size_t count, Handle stream) {
  return call(__func__, Needs::context, [&] { fill(start, byte, count, stream); });
}

Result cuMemsetD32Async(Address start, std::uint32_t word, std::size_t count, Handle stream) {
  return call(__func__, Needs::context, [&] { fill(start, word, count, stream); });
}
}

}  // namespace standin
