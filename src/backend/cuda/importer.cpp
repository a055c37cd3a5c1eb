#include "backend/cuda/importer.hpp"

#include <algorithm>

namespace lowtide::cuda {

/// Addresses that stand for a stretch of an exporter's. Each chunk lies at the same offset as it
/// does there, so blocks that begin or end in one chunk can all use one mapping of it.
struct Importer::Mirror {
  Mirror(const Driver& driver, std::uint64_t socket, Range stretch)
      : api(driver), exporter(socket), theirs(stretch) {
    api.check(api.cuMemAddressReserve(&ours, theirs.size, 0, 0, 0), "cuMemAddressReserve");
  }
  ~Mirror() { api.cuMemAddressFree(ours, theirs.size); }

  Mirror(const Mirror&) = delete;
  Mirror& operator=(const Mirror&) = delete;

  [[nodiscard]] Range translate(Range range) const {
    return {ours + (range.begin - theirs.begin), range.size};
  }

  const Driver& api;
  std::uint64_t exporter;
  Range theirs;
  Address ours = 0;
  std::map<Address, Mapping*> chunks;  ///< By our address.
  /// The exporter has replaced a chunk that is still mapped here.
  bool outdated = false;
};

/// A chunk in a mirror, or a heap.
struct Importer::Mapping : std::enable_shared_from_this<Mapping> {
  Mapping(const Driver& driver, std::shared_ptr<Mirror> home, std::uint64_t number)
      : api(driver), mirror(std::move(home)), serial(number) {}
  ~Mapping() {
    if (range.begin == 0) return;
    if (!mirror) {
      api.cuIpcCloseMemHandle(range.begin);
      return;
    }
    api.cuMemUnmap(range.begin, range.size);
    mirror->chunks.erase(range.begin);
  }

  Mapping(const Mapping&) = delete;
  Mapping& operator=(const Mapping&) = delete;

  const Driver& api;
  std::shared_ptr<Mirror> mirror;
  std::uint64_t serial;
  Range range;
};

namespace {

template <typename Shared>
bool is_only_user(const Shared& pointer) {
  return pointer.use_count() == 1;
}

}  // namespace

Import::Import(Importer& importer, const Ticket& ticket) : importer_(importer) {
  while (block_.empty()) block_ = importer_.open(ticket, mappings_);
}

void Importer::grant_to(int peer) {
  const std::scoped_lock guard(mutex_);
  if (std::ranges::any_of(grants_, [&](Grant each) { return each.place.ordinal == peer; })) return;
  const ContextGuard in_context(context_);
  const Grant grant{{.ordinal = peer}};
  for (const std::weak_ptr<Mirror>& each : mirrors_) {
    const std::shared_ptr<Mirror> mirror = each.lock();
    if (!mirror) continue;
    for (const auto& [address, chunk] : mirror->chunks) {
      api_.check(api_.cuMemSetAccess(address, chunk->range.size, &grant, 1), "cuMemSetAccess");
    }
  }
  grants_.push_back(grant);
}

Range Importer::open(const Ticket& ticket, Mappings& kept) {
  const RelaxedCaptureGuard in_context(context_);
  // It is taken with the first answer, so that a slow exporter holds up no other thread.
  std::unique_lock guard(mutex_, std::defer_lock);
  std::shared_ptr<Mirror> mirror;
  Mappings mappings;
  Part last;
  redeem(ticket, [&](const Part& part, int descriptor) {
    if (!guard) guard.lock();
    if (!part.is_heap() && !mirror) mirror = mirror_for(ticket, part);
    mappings.push_back(mirror ? open_chunk(mirror, part, descriptor) : open_heap(part.heap));
    last = part;
  });
  if (mirror && mirror->outdated) return {};
  if (mirror && std::ranges::any_of(mappings, is_only_user<Mappings::value_type>)) {
    const Range span = mirror->translate(last.span);
    api_.check(api_.cuMemSetAccess(span.begin, span.size, grants_.data(), grants_.size()),
               "cuMemSetAccess");
  }
  kept = std::move(mappings);
  return {kept.back()->range.begin + last.block.begin - last.memory.begin, last.block.size};
}

void Importer::close(Mappings& mappings, bool idle) noexcept {
  const RelaxedCaptureGuard in_context(context_);
  const std::scoped_lock guard(mutex_);
  if (!idle || std::ranges::any_of(mappings, is_only_user<Mappings::value_type>)) wait_for_work();
  mappings.clear();
}

std::shared_ptr<Importer::Mapping> Importer::open_heap(const IpcHandle& handle) {
  std::erase_if(heaps_, [](const auto& entry) { return entry.second.expired(); });
  std::weak_ptr<Mapping>& known = heaps_[handle];
  if (!known.expired()) return known.lock();
  constexpr unsigned kLazyPeerAccess = 1;
  auto heap = std::make_shared<Mapping>(api_, nullptr, 0);
  Address begin = 0;
  api_.check(api_.cuIpcOpenMemHandle_v2(&begin, handle, kLazyPeerAccess), "cuIpcOpenMemHandle");
  heap->range.begin = begin;
  known = heap;
  return heap;
}

std::shared_ptr<Importer::Mirror> Importer::mirror_for(const Ticket& ticket, const Part& part) {
  std::erase_if(mirrors_, [](const std::weak_ptr<Mirror>& each) { return each.expired(); });
  for (const std::weak_ptr<Mirror>& each : mirrors_) {
    std::shared_ptr<Mirror> mirror = each.lock();
    if (mirror->exporter == ticket.socket && !mirror->outdated &&
        mirror->theirs.contains(part.span.begin) && mirror->theirs.contains(part.span.end() - 1)) {
      return mirror;
    }
  }
  // Wherever the block is in its arena, this covers all of that.
  const Address begin = excess(part.span.begin, part.reservation_size);
  const Range stretch{begin, part.span.end() + part.reservation_size - begin};
  auto mirror = std::make_shared<Mirror>(api_, ticket.socket, stretch);
  mirrors_.push_back(mirror);
  return mirror;
}

std::shared_ptr<Importer::Mapping> Importer::open_chunk(const std::shared_ptr<Mirror>& mirror,
                                                        const Part& part, int descriptor) {
  const Range at = mirror->translate(part.memory);
  if (const auto next = mirror->chunks.lower_bound(at.end()); next != mirror->chunks.begin()) {
    Mapping& before = *std::prev(next)->second;
    if (before.range == at && before.serial == part.serial) return before.shared_from_this();
    if (before.range.end() > at.begin) mirror->outdated = true;
  }
  if (mirror->outdated) return nullptr;

  auto chunk = std::make_shared<Mapping>(api_, mirror, part.serial);
  ChunkHandle handle = 0;
  api_.check(api_.cuMemImportFromShareableHandle(&handle, descriptor, kDescriptorHandle),
             "cuMemImportFromShareableHandle");
  const Result result = api_.cuMemMap(at.begin, at.size, 0, handle, 0);
  api_.cuMemRelease(handle);  // The mapping alone keeps the chunk alive.
  api_.check(result, "cuMemMap");
  chunk->range = at;
  mirror->chunks[at.begin] = chunk.get();
  return chunk;
}

void Importer::wait_for_work() const noexcept {
  for (const Grant grant : grants_) {
    try {
      if (api_.is_started(grant.place.ordinal)) Context(api_, grant.place.ordinal).synchronize();
    } catch (const std::exception&) {
      continue;  // A device that is lost runs no work.
    }
  }
}

}  // namespace lowtide::cuda
