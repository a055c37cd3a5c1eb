#include "backend/cuda/cuda_pages.hpp"

#include <algorithm>
#include <bit>
#include <mutex>
#include <tuple>
#include <utility>

#include "backend/cuda/profile.hpp"
#include "base/log.hpp"

namespace lowtide::cuda {

std::unique_ptr<CudaPages> CudaPages::open(const Context& context, std::size_t capacity) {
  const Driver& api = context.api();
  if (!api.has_virtual_memory || !context.has(Attribute::kVirtualMemory)) return nullptr;
  // Plain allocations can be shared with other processes and network cards. Chunks must ask.
  const ChunkProperties properties{
      .handle_types = context.has(Attribute::kDescriptors) ? kDescriptorHandle : 0,
      .place = {.ordinal = context.ordinal()},
      .rdma = static_cast<unsigned char>(context.has(Attribute::kRdmaOnVirtualMemory))};
  const ContextGuard in_context(context);
  std::size_t granule = 0;
  const Result result = api.cuMemGetAllocationGranularity(&granule, &properties, 0);
  if (result != Result::kSuccess || !std::has_single_bit(granule)) {
    say("cuda:", context.ordinal(), " advertises virtual memory but gives no granule for it, ",
        "so the pool uses heaps");
    return nullptr;
  }
  const std::size_t page_size = std::max(granule, kPageSize);
  return std::unique_ptr<CudaPages>(new CudaPages(context, properties,
                                                  {.page_size = page_size,
                                                   .reservation = round_up(capacity, page_size),
                                                   .back_cost = kBackCost,
                                                   .move_cost = kMoveCost,
                                                   .max_chunk = std::max(page_size, kMaxChunk)}));
}

Address CudaPages::reserve(std::size_t size) {
  const ContextGuard in_context(context_);
  Address begin = 0;
  const Result result = api_.cuMemAddressReserve(&begin, size, traits_.page_size, 0, 0);
  return succeeded(result, "cuMemAddressReserve") ? begin : 0;
}

// Only a pool that is going away leaves chunks here, and it has waited for its streams.
void CudaPages::unreserve(Range reservation) {
  const RelaxedCaptureGuard in_context(context_);
  destroy(reservation);
  succeeded(api_.cuMemAddressFree(reservation.begin, reservation.size), "cuMemAddressFree");
}

bool CudaPages::back_in_chunks(Range pages, std::size_t chunk) {
  // Allocate the records first: once the memory exists, nothing may throw.
  std::vector<Chunk> chunks;
  std::map<Address, Chunk> records;
  for (Range rest = pages; !rest.empty(); rest = rest.after(chunks.back().size)) {
    records[rest.begin] =
        chunks.emplace_back(Chunk{0, first_chunk(rest, chunk).size, ++last_serial_});
  }

  const std::shared_lock mapping(mapping_);
  const ContextGuard in_context(context_);
  std::size_t created = 0;
  for (auto& [address, record] : records) {
    const Result result = api_.cuMemCreate(&record.handle, record.size, &properties_, 0);
    if (!succeeded(result, "cuMemCreate")) break;
    chunks[created++] = record;
  }
  if (created == chunks.size() && map(pages.begin, chunks)) {
    const LockGuard guard(chunks_lock_);
    chunks_.merge(records);
    return true;
  }
  for (const Chunk& each : std::span(chunks).first(created)) {
    succeeded(api_.cuMemRelease(each.handle), "cuMemRelease");
  }
  return false;
}

Range CudaPages::chunk_at(Address address) const {
  const LockGuard guard(chunks_lock_);
  const auto next = chunks_.upper_bound(address);
  if (next == chunks_.begin()) return {};
  const Range chunk{std::prev(next)->first, std::prev(next)->second.size};
  return chunk.contains(address) ? chunk : Range{};
}

std::size_t CudaPages::release(Range pages) {
  const std::shared_lock mapping(mapping_);
  const RelaxedCaptureGuard in_context(context_);
  return destroy(pages);
}

// The new address is made ready first, so that a failure leaves the memory where it was.
std::size_t CudaPages::move(Range pages, Address to) {
  const std::shared_lock mapping(mapping_);
  const RelaxedCaptureGuard in_context(context_);
  const std::vector<Chunk> chunks = chunks_in(pages);
  if (!map(to, chunks)) return 0;
  std::size_t moved = 0;
  std::span<const Chunk> rest = chunks;
  for (; !rest.empty(); rest = rest.subspan(1)) {
    const Address from = pages.begin + moved;
    if (!succeeded(api_.cuMemUnmap(from, rest.front().size), "cuMemUnmap")) break;
    const LockGuard guard(chunks_lock_);
    auto record = chunks_.extract(from);
    record.key() = to + moved;
    chunks_.insert(std::move(record));
    moved += rest.front().size;
  }
  unmap(to + moved, rest);
  return moved;
}

void CudaPages::grant_to(int peer, Grants::Need need) {
  const ContextGuard in_context(context_);
  grants_.add(peer, need, [&](const auto& open) {
    const std::scoped_lock mapping(mapping_);
    for (auto [address, chunk] = chunk_from(0); chunk.size != 0;
         std::tie(address, chunk) = chunk_from(address + chunk.size)) {
      open(Range{address, chunk.size});
    }
  });
}

std::vector<Range> CudaPages::chunks_under(Range block) const {
  if (properties_.handle_types == 0) {
    throw Error(
        "this driver cannot share virtual memory between processes: turn it off, as with "
        "PYTORCH_ALLOC_CONF=expandable_segments:False");
  }
  std::vector<Range> chunks;
  for (Address at = block.begin; at < block.end(); at = chunks.back().end()) {
    if (chunks.emplace_back(chunk_at(at)).empty()) throw Error("the block was freed");
  }
  return chunks;
}

std::pair<int, std::uint64_t> CudaPages::export_chunk(Address address) const {
  const std::scoped_lock mapping(mapping_);
  const auto [begin, chunk] = chunk_from(address);
  if (begin != address) throw Error("the block was freed");
  const ContextGuard in_context(context_);
  int descriptor = -1;
  api_.check(api_.cuMemExportToShareableHandle(&descriptor, chunk.handle, kDescriptorHandle, 0),
             "cuMemExportToShareableHandle");
  return {descriptor, chunk.serial};
}

bool CudaPages::succeeded(Result result, const char* call) {
  ++calls_;
  if (result == Result::kSuccess) return true;
  if (result != Result::kOutOfMemory && !explained_.exchange(true)) {
    say("cuda:", context_.ordinal(), ": ", api_.describe(call, result));
  }
  return false;
}

bool CudaPages::map(Address at, std::span<const Chunk> chunks) {
  std::size_t mapped = 0;
  std::size_t size = 0;
  for (const Chunk& chunk : chunks) {
    if (!succeeded(api_.cuMemMap(at + size, chunk.size, 0, chunk.handle, 0), "cuMemMap")) break;
    ++mapped;
    size += chunk.size;
  }
  if (mapped == chunks.size() && succeeded(grants_.open({at, size}), "cuMemSetAccess")) {
    return true;
  }
  const RelaxedCaptureGuard in_context(context_);
  unmap(at, chunks.first(mapped));
  return false;
}

void CudaPages::unmap(Address at, std::span<const Chunk> chunks) {
  for (const Chunk& chunk : chunks) {
    succeeded(api_.cuMemUnmap(at, chunk.size), "cuMemUnmap");
    at += chunk.size;
  }
}

std::pair<Address, Chunk> CudaPages::chunk_from(Address address) const {
  const LockGuard guard(chunks_lock_);
  const auto next = chunks_.lower_bound(address);
  if (next == chunks_.end()) return {SIZE_MAX, {}};
  return *next;
}

std::vector<Chunk> CudaPages::chunks_in(Range pages) const {
  std::vector<Chunk> chunks;
  for (; !pages.empty(); pages = pages.after(chunks.back().size)) {
    chunks.push_back(chunk_from(pages.begin).second);
  }
  return chunks;
}

std::size_t CudaPages::destroy(Range pages) {
  for (std::size_t destroyed = 0;;) {
    const auto [address, chunk] = chunk_from(pages.begin);
    if (address >= pages.end()) return destroyed;
    if (!succeeded(api_.cuMemUnmap(address, chunk.size), "cuMemUnmap")) return destroyed;
    succeeded(api_.cuMemRelease(chunk.handle), "cuMemRelease");
    destroyed += chunk.size;
    const LockGuard guard(chunks_lock_);
    chunks_.erase(address);
  }
}

}  // namespace lowtide::cuda
