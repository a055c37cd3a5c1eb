// Virtual memory, plain allocations, pinned memory, and sharing each with other processes.
#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <bit>

#include "machine.hpp"

namespace standin {
namespace {

using Kind = Region::Kind;

constexpr std::uint64_t kIpcMagic = 0x6e69'646e'6174'73;

/// A device's addresses are the process's too, but the host faults on them.
Address claim_addresses(std::size_t size, std::size_t alignment, int protection = PROT_NONE) {
  size = round_up(size, host_page());
  void* found = mmap(nullptr, size + alignment, protection,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (found == MAP_FAILED) fail(kOutOfMemory);
  const auto first = reinterpret_cast<Address>(found);
  const Address start = round_up(first, alignment);
  munmap(found, start - first);
  munmap(reinterpret_cast<void*>(start + size), first + alignment - start);
  return start;
}

Address add_region(Region region) {
  const Address start = region.start;
  machine().regions[start] = std::make_shared<Region>(std::move(region));
  return start;
}

Region& region_starting(Address start, Kind kind) {
  const auto region = region_at(start);
  require(region && region->start == start && region->kind == kind, kInvalidValue,
          "the address is not one that the matching call returned");
  return *region;
}

void require_idle(const Region& region) {
  require(region.in_flight == 0, kIllegalState, "work that has not completed uses the memory");
}

void forget(const Region& region) {
  const Address start = region.start;
  if (region.backing) machine().vacated.emplace(start, region.end());
  machine().regions.erase(start);
}

void remove_region(const Region& region) {
  require_idle(region);
  if (region.kind != Kind::registered) munmap(reinterpret_cast<void*>(region.start), region.size);
  forget(region);
}

void require_lockable(std::size_t size) {
  if (pinned_bytes() + size > machine().settings.pinned_capacity) fail(kOutOfMemory);
}

bool overlaps_a_region(Address start, std::size_t size) {
  const auto next = machine().regions.lower_bound(start + size);
  return next != machine().regions.begin() && std::prev(next)->second->end() > start;
}

void require_virtual_memory() {
  if (attribute(kHasVirtualMemory) == 0) fail(kNotSupported);
}

void require_granular(std::size_t number) {
  require(number != 0 && number % machine().settings.granule == 0, kInvalidValue,
          "an address or size is not a positive multiple of the granule");
}

void require_valid(const AllocationProperties& properties) {
  require_virtual_memory();
  require(properties.type == kPinnedAllocation && properties.location.type == kOnDevice,
          kInvalidValue, "the allocation must be pinned, on a device");
  device_at(properties.location.id);
  const int shareable = attribute(kHasDescriptors) != 0 ? kDescriptorHandle : 0;
  if ((properties.handle_types & ~shareable) != 0) fail(kNotSupported);
  require(properties.rdma == 0 || attribute(kHasRdmaOnVirtualMemory) != 0, kInvalidDevice,
          "the device offers no RDMA");
}

/// The mappings that tile a range exactly.
Regions mappings_in(Address start, std::size_t size) {
  require_granular(size);
  Regions found;
  for (Address at = start; at < start + size; at = found.back()->end()) {
    found.push_back(region_at(at));
    const auto& region = found.back();
    require(region && region->kind == Kind::mapped, kInvalidValue, "the range is not all mapped");
    require(region->start == at && region->end() <= start + size, kInvalidValue,
            "the range covers only part of a mapping");
  }
  return found;
}

Handle add_allocation(Allocation allocation) {
  const Handle handle = machine().issue();
  machine().allocations[handle] = std::make_shared<Allocation>(std::move(allocation));
  return handle;
}

std::uint64_t inode_of(int descriptor) {
  struct stat status{};
  fstat(descriptor, &status);
  return status.st_ino;
}

}  // namespace

std::shared_ptr<Region> region_at(Address address) {
  const auto next = machine().regions.upper_bound(address);
  if (next == machine().regions.begin()) return nullptr;
  return address < std::prev(next)->second->end() ? std::prev(next)->second : nullptr;
}

bool is_reserved(Address address, std::size_t size) {
  const auto next = machine().reservations.upper_bound(address);
  return next != machine().reservations.begin() &&
         address + size <= std::prev(next)->first + std::prev(next)->second;
}

std::size_t pinned_bytes() {
  std::size_t bytes = 0;
  for (const auto& [start, region] : machine().regions)
    if (!region->backing) bytes += region->size;
  return bytes;
}

Address allocate(int device, std::size_t size) {
  // The driver gives whole granules to all but small requests.
  const std::size_t granule = machine().settings.granule;
  const std::size_t unit = size > granule / 2 ? granule : host_page();
  if (size > device_at(device).capacity) fail(kOutOfMemory);
  auto backing = std::make_shared<Backing>(device, round_up(size, unit));
  return add_region({Kind::allocated, claim_addresses(size, unit), size, std::move(backing)});
}

void deallocate(Address address) {
  const Region& region = region_starting(address, Kind::allocated);
  require(!region.backing->locked(), kIllegalState, "another process has the memory open");
  remove_region(region);
}

extern "C" {

Result cuMemGetInfo_v2(std::size_t* available, std::size_t* total) {
  return call(__func__, Needs::context, [&] {
    *available = device_at(current_device()).available();
    *total = device_at(current_device()).capacity;
  });
}

Result cuMemGetAddressRange_v2(Address* start, std::size_t* size, Address address) {
  return call(__func__, Needs::context, [&] {
    const auto region = region_at(address);
    if (!region) fail(kNotFound);
    if (start != nullptr) *start = region->start;
    if (size != nullptr) *size = region->size;
  });
}

// Virtual memory

Result cuMemGetAllocationGranularity(std::size_t* granule, const AllocationProperties* properties,
                                     int /*option*/) {
  return call(__func__, Needs::init, [&] {
    require_valid(*properties);
    *granule = machine().settings.granule;
  });
}

Result cuMemAddressReserve(Address* start, std::size_t size, std::size_t alignment,
                           Address /*hint*/, std::uint64_t flags) {
  return call(__func__, Needs::init, [&] {
    require_virtual_memory();
    require_granular(size);
    require(flags == 0, kInvalidValue, "flags must be 0");
    require(std::popcount(alignment) <= 1, kInvalidValue, "the alignment is not a power of two");
    *start = claim_addresses(size, std::max(alignment, machine().settings.granule));
    machine().reservations[*start] = size;
  });
}

Result cuMemAddressFree(Address start, std::size_t size) {
  return call(__func__, Needs::init, [&] {
    auto& reservations = machine().reservations;
    require(reservations.contains(start) && reservations[start] == size, kInvalidValue,
            "the range is not exactly one reservation");
    require(!overlaps_a_region(start, size), kInvalidValue, "the range still has mappings");
    reservations.erase(start);
    munmap(reinterpret_cast<void*>(start), size);
  });
}

Result cuMemCreate(Handle* handle, std::size_t size, const AllocationProperties* properties,
                   std::uint64_t flags) {
  return call(__func__, Needs::init, [&] {
    require_valid(*properties);
    require_granular(size);
    require(flags == 0, kInvalidValue, "flags must be 0");
    *handle =
        add_allocation({std::make_shared<Backing>(properties->location.id, size), *properties});
  });
}

Result cuMemRelease(Handle handle) {
  return call(__func__, Needs::init, [&] {
    if (--find(machine().allocations, handle)->references == 0) machine().allocations.erase(handle);
  });
}

Result cuMemMap(Address start, std::size_t size, std::size_t offset, Handle handle,
                std::uint64_t flags) {
  return call(__func__, Needs::init, [&] {
    const auto& allocation = find(machine().allocations, handle);
    require_granular(start);
    require_granular(size);
    require(offset == 0 && flags == 0, kInvalidValue, "the offset and flags must be 0");
    require(size == allocation->backing->size(), kNotSupported, "an allocation is mapped whole");
    require(is_reserved(start, size), kInvalidValue, "the range is not within one reservation");
    require(!overlaps_a_region(start, size), kInvalidValue, "the range is already mapped");
    add_region({Kind::mapped, start, size, allocation->backing, handle, allocation});
  });
}

Result cuMemUnmap(Address start, std::size_t size) {
  return call(__func__, Needs::init, [&] {
    forbid_if_capturing();
    const Regions mappings = mappings_in(start, size);
    for (const auto& mapping : mappings) require_idle(*mapping);
    for (const auto& mapping : mappings) forget(*mapping);
    may_block(mappings[0]->backing->device());
  });
}

Result cuMemSetAccess(Address start, std::size_t size, const AccessDescription* grants,
                      std::size_t count) {
  return call(__func__, Needs::init, [&] {
    require(count > 0, kInvalidValue, "no access is described");
    for (const auto& mapping : mappings_in(start, size)) {
      for (const auto& [location, flags] : std::span(grants, count)) {
        require(location.type == kOnDevice, kInvalidValue, "access is granted to devices");
        device_at(location.id);
        require(location.id == mapping->backing->device() || machine().settings.peers,
                kInvalidDevice, "the device cannot reach its peer");
        mapping->access[location.id] = flags;
      }
    }
    for (const AccessDescription& grant : std::span(grants, count)) may_block(grant.location.id);
  });
}

Result cuMemGetAccess(std::uint64_t* flags, const Location* location, Address address) {
  return call(__func__, Needs::init, [&] {
    const auto region = region_at(address);
    if (!region || region->kind != Kind::mapped) fail(kInvalidValue);
    *flags = region->access.at(location->id);
  });
}

Result cuMemRetainAllocationHandle(Handle* handle, Address address) {
  return call(__func__, Needs::init, [&] {
    const auto region = region_at(address);
    if (!region || region->kind != Kind::mapped) fail(kInvalidValue);
    ++region->allocation->references;
    machine().allocations[*handle = region->handle] = region->allocation;
  });
}

Result cuMemGetAllocationPropertiesFromHandle(AllocationProperties* properties, Handle handle) {
  return call(__func__, Needs::init,
              [&] { *properties = find(machine().allocations, handle)->properties; });
}

Result cuMemExportToShareableHandle(int* descriptor, Handle handle, int type, std::uint64_t flags) {
  return call(__func__, Needs::init, [&] {
    const Allocation& allocation = *find(machine().allocations, handle);
    require(flags == 0, kInvalidValue, "flags must be 0");
    require(type == kDescriptorHandle && allocation.properties.handle_types == type, kInvalidValue,
            "the allocation was not created for this kind of handle");
    *descriptor = fcntl(allocation.backing->share(), F_DUPFD_CLOEXEC, 0);
    if (*descriptor < 0) fail(kOperatingSystem);
  });
}

Result cuMemImportFromShareableHandle(Handle* handle, std::intptr_t descriptor, int type) {
  return call(__func__, Needs::init, [&] {
    if (type != kDescriptorHandle || attribute(kHasDescriptors) == 0) fail(kNotSupported);
    const auto backing = std::make_shared<Backing>(static_cast<int>(descriptor));
    *handle = add_allocation({backing, {kPinnedAllocation, type, {kOnDevice, backing->device()}}});
  });
}

// Plain allocations

Result cuMemAlloc_v2(Address* address, std::size_t size) {
  return call(__func__, Needs::context, [&] {
    forbid_if_capturing();
    require(size > 0, kInvalidValue, "the size is 0");
    may_block(current_device());
    *address = allocate(current_device(), size);
  });
}

Result cuMemFree_v2(Address address) {
  return call(__func__, Needs::context, [&] {
    forbid_if_capturing();
    if (address == 0) return;
    // The documentation says only that it may wait, but it does, and PyTorch relies on that.
    finish_device(region_starting(address, Kind::allocated).backing->device());
    deallocate(address);
  });
}

Result cuIpcGetMemHandle(IpcHandle* handle, Address address) {
  return call(__func__, Needs::context, [&] {
    const int descriptor = region_starting(address, Kind::allocated).backing->share();
    *handle = {kIpcMagic, getpid(), descriptor, inode_of(descriptor)};
  });
}

Result cuIpcOpenMemHandle_v2(Address* address, IpcHandle handle, unsigned /*flags*/) {
  return call(__func__, Needs::context, [&] {
    require(handle.magic == kIpcMagic, kInvalidValue, "the handle is not the driver's");
    require(handle.process != getpid(), kInvalidContext, "a process cannot open its own memory");
    for (const auto& [start, region] : machine().regions) {
      if (region->inode != handle.inode) continue;
      ++region->opens;
      *address = start;
      return;
    }
    const std::string path =
        "/proc/" + std::to_string(handle.process) + "/fd/" + std::to_string(handle.descriptor);
    const std::unique_ptr<std::FILE, int (*)(std::FILE*)> file(std::fopen(path.c_str(), "r+e"),
                                                               std::fclose);
    if (!file || inode_of(fileno(file.get())) != handle.inode) fail(kInvalidHandle);
    flock(fileno(file.get()), LOCK_SH);
    const auto backing = std::make_shared<Backing>(fileno(file.get()));
    *address = add_region({.kind = Kind::opened,
                           .start = claim_addresses(backing->size(), machine().settings.granule),
                           .size = backing->size(),
                           .backing = backing,
                           .inode = handle.inode});
  });
}

Result cuIpcCloseMemHandle(Address address) {
  return call(__func__, Needs::context, [&] {
    Region& region = region_starting(address, Kind::opened);
    if (region.opens == 1)
      remove_region(region);
    else
      --region.opens;
  });
}

// Pinned memory

Result cuMemHostAlloc(Address* address, std::size_t size, unsigned /*flags*/) {
  return call(__func__, Needs::context, [&] {
    forbid_if_capturing();
    require(size > 0, kInvalidValue, "the size is 0");
    may_block(current_device());
    require_lockable(size);
    const Address start = claim_addresses(size, host_page(), PROT_READ | PROT_WRITE);
    if (machine().settings.pinned_resident) std::memset(reinterpret_cast<void*>(start), 0, size);
    *address = add_region({Kind::pinned, start, size});
  });
}

Result cuMemFreeHost(Address address) {
  return call(__func__, Needs::context, [&] {
    forbid_if_capturing();
    remove_region(region_starting(address, Kind::pinned));
    may_block(-1);
  });
}

Result cuMemHostRegister_v2(Address address, std::size_t size, unsigned /*flags*/) {
  return call(__func__, Needs::context, [&] {
    forbid_if_capturing();
    may_block(current_device());
    if (overlaps_a_region(address, size)) fail(kHostMemoryAlreadyRegistered);
    require_lockable(size);
    add_region({Kind::registered, address, size});
  });
}

Result cuMemHostUnregister(Address address) {
  return call(__func__, Needs::context, [&] {
    forbid_if_capturing();
    if (!region_at(address)) fail(kHostMemoryNotRegistered);
    remove_region(region_starting(address, Kind::registered));
    may_block(-1);
  });
}
}

}  // namespace standin
