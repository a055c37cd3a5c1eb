#include "backend/cuda/importer.hpp"

#include <algorithm>
#include <utility>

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
  /// A chunk that is still mapped here has been in the way of an import.
  bool outdated = false;
};

/// A chunk in a mirror, or a heap.
struct Importer::Mapping : std::enable_shared_from_this<Mapping> {
  Mapping(const Driver& driver, std::shared_ptr<Mirror> home, std::uint64_t number)
      : api(driver), mirror(std::move(home)), serial(number) {}
  ~Mapping() {
    unmap();
    if (mirror && !range.empty()) mirror->chunks.erase(range.begin);
  }

  Mapping(const Mapping&) = delete;
  Mapping& operator=(const Mapping&) = delete;

  /// It may wait for the card's work.
  void unmap() {
    if (!std::exchange(mapped, false)) return;
    if (mirror) {
      api.cuMemUnmap(range.begin, range.size);
    } else {
      api.cuIpcCloseMemHandle(range.begin);
    }
  }

  const Driver& api;
  std::shared_ptr<Mirror> mirror;
  std::uint64_t serial;
  Range range;
  bool mapped = false;
  bool usable = false;   ///< It has been opened to work.
  bool leaving = false;  ///< Its last user is unmapping it, so nobody else may have it.
};

Import::Import(Importer& importer, const Ticket& ticket) : importer_(importer) {
  try {
    while ((block_ = importer_.open(ticket, mappings_)).empty()) {
      importer_.close(mappings_, /*idle=*/true);
    }
  } catch (...) {
    importer_.close(mappings_, /*idle=*/true);
    throw;
  }
}

void Importer::grant_to(int peer, Grants::Need need) {
  const ContextGuard in_context(context_);
  grants_.add(peer, need, [&](const auto& open_to_peer) {
    Mappings present;
    try {
      {
        const std::scoped_lock guard(mutex_);
        for (const std::weak_ptr<Mirror>& each : mirrors_) {
          const std::shared_ptr<Mirror> mirror = each.lock();
          if (!mirror) continue;
          for (const auto& [address, chunk] : mirror->chunks) {
            if (!chunk->leaving) present.push_back(chunk->shared_from_this());
          }
        }
      }
      for (const auto& chunk : present) open_to_peer(chunk->range);
    } catch (...) {
      close(present, /*idle=*/true);
      throw;
    }
    close(present, /*idle=*/true);
  });
}

Range Importer::open(const Ticket& ticket, Mappings& mappings) {
  const RelaxedCaptureGuard in_context(context_);
  std::shared_ptr<Mirror> mirror;
  bool whole = true;
  bool usable = true;
  Part last;
  redeem(ticket, [&](const Part& part, int descriptor) {
    last = part;
    if (part.is_heap()) {
      open_heap(part.heap, mappings);
      return;
    }
    const std::scoped_lock guard(mutex_);
    if (!mirror) mirror = mirror_for(ticket, part);
    std::shared_ptr<Mapping> chunk = whole ? open_chunk(mirror, part, descriptor) : nullptr;
    whole = chunk != nullptr;
    if (!whole) return;
    usable = usable && chunk->usable;
    mappings.push_back(std::move(chunk));
  });
  if (!whole) return {};
  if (!usable) {
    api_.check(grants_.open(mirror->translate(last.span)), "cuMemSetAccess");
    const std::scoped_lock guard(mutex_);
    for (const auto& chunk : mappings) chunk->usable = true;
  }
  return {mappings.back()->range.begin + last.block.begin - last.memory.begin, last.block.size};
}

// Two threads may open one heap, or one while another closes it. The driver counts the opens.
void Importer::open_heap(const IpcHandle& handle, Mappings& mappings) {
  std::unique_lock guard(mutex_);
  std::erase_if(heaps_, [](const auto& entry) { return entry.second.expired(); });
  if (auto known = heaps_[handle].lock(); known && !known->leaving) {
    mappings.push_back(std::move(known));
    return;
  }
  guard.unlock();
  constexpr unsigned kLazyPeerAccess = 1;
  const auto& heap = mappings.emplace_back(std::make_shared<Mapping>(api_, nullptr, 0));
  api_.check(api_.cuIpcOpenMemHandle_v2(&heap->range.begin, handle, kLazyPeerAccess),
             "cuIpcOpenMemHandle");
  heap->mapped = true;
  guard.lock();
  heap->usable = true;
  heaps_[handle] = heap;
}

void Importer::close(Mappings& mappings, bool idle) noexcept {
  if (mappings.empty()) return;
  const RelaxedCaptureGuard in_context(context_);
  const auto stays = [](const auto& each) { return each.use_count() > 1; };
  const auto must_be_idle = [&](const auto& each) { return !stays(each) && each->usable; };
  std::unique_lock guard(mutex_);
  const std::uint64_t number = ++closes_;
  if (!idle || std::ranges::any_of(mappings, must_be_idle)) {
    guard.unlock();  // Other imports can have the mappings meanwhile.
    wait_for_work();
    guard.lock();
  }
  std::erase_if(mappings, stays);
  if (mappings.empty()) return;
  // The wait does not cover the work on an import that has come and gone since it began.
  const bool wait_again = closes_ != number && std::ranges::any_of(mappings, must_be_idle);
  for (const auto& each : mappings) each->leaving = true;
  guard.unlock();
  if (wait_again) wait_for_work();
  for (const auto& each : mappings) each->unmap();
  guard.lock();
  mappings.clear();
}

std::shared_ptr<Importer::Mirror> Importer::mirror_for(const Ticket& ticket, const Part& part) {
  std::erase_if(mirrors_, [](const std::weak_ptr<Mirror>& each) { return each.expired(); });
  for (const std::weak_ptr<Mirror>& each : mirrors_) {
    std::shared_ptr<Mirror> mirror = each.lock();
    if (mirror && mirror->exporter == ticket.socket && !mirror->outdated &&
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
    if (before.range == at && before.serial == part.serial && !before.leaving) {
      return before.shared_from_this();
    }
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
  chunk->mapped = true;
  mirror->chunks[at.begin] = chunk.get();
  return chunk;
}

void Importer::wait_for_work() const noexcept {
  int count = 0;
  api_.cuDeviceGetCount(&count);
  for (int card = 0; card < count; ++card) {
    try {
      if (may_use(card) && api_.is_started(card)) Context(api_, card).synchronize();
    } catch (const std::exception&) {
      continue;  // A device that is lost runs no work.
    }
  }
}

}  // namespace lowtide::cuda
