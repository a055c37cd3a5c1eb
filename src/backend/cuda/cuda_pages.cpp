#include "backend/cuda/cuda_pages.hpp"

#include <algorithm>
#include <bit>
#include <utility>

#include "backend/cuda/profile.hpp"
#include "base/log.hpp"

namespace lowtide::cuda {

std::unique_ptr<CudaPages> CudaPages::open(const Context& context, std::size_t capacity,
                                           OwnedRanges& owned_ranges) {
  if (!driver().has_virtual_memory || !context.has(Attribute::kVirtualMemory)) return nullptr;
  // Plain allocations can be shared with other processes and network cards. Chunks must ask.
  const ChunkProperties properties{
      .handle_types = context.has(Attribute::kDescriptors) ? kDescriptorHandle : 0,
      .place = {.ordinal = context.ordinal()},
      .rdma = static_cast<unsigned char>(context.has(Attribute::kRdmaOnVirtualMemory))};
  const ContextGuard in_context(context);
  std::size_t granule = 0;
  const Result result = driver().cuMemGetAllocationGranularity(&granule, &properties, 0);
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
                                                   .max_chunk = std::max(page_size, kMaxChunk)},
                                                  owned_ranges));
}

CudaPages::CudaPages(const Context& context, const ChunkProperties& properties,
                     const PageTraits& traits, OwnedRanges& owned_ranges)
    : context_(context),
      properties_(properties),
      traits_(traits),
      owned_ranges_(owned_ranges),
      all_work_(context, nullptr),
      grants_{{properties.place}} {
  all_work_.mark_transient();
}

Address CudaPages::reserve(std::size_t size) {
  const ContextGuard in_context(context_);
  Address begin = 0;
  const Result result = driver().cuMemAddressReserve(&begin, size, traits_.page_size, 0, 0);
  if (!succeeded(result, "cuMemAddressReserve")) return 0;
  owned_ranges_.add({begin, size});
  return begin;
}

// Only a pool that is going away leaves chunks here, and it has waited for its streams.
void CudaPages::unreserve(Range reservation) {
  const std::scoped_lock guard(mutex_);
  const RelaxedCaptureGuard in_context(context_);
  destroy(reservation);
  owned_ranges_.remove(reservation);
  succeeded(driver().cuMemAddressFree(reservation.begin, reservation.size), "cuMemAddressFree");
}

bool CudaPages::back_in_chunks(Range pages, std::size_t chunk) {
  // Allocate the records first: once the memory exists, nothing may throw.
  std::vector<Chunk> chunks;
  std::map<Address, Chunk> records;
  for (Range rest = pages; !rest.empty(); rest = rest.after(chunks.back().size)) {
    records[rest.begin] = chunks.emplace_back(Chunk{0, first_chunk(rest, chunk).size});
  }

  const std::scoped_lock guard(mutex_);
  const ContextGuard in_context(context_);
  std::size_t created = 0;
  for (auto& [address, record] : records) {
    const Result result = driver().cuMemCreate(&record.handle, record.size, &properties_, 0);
    if (!succeeded(result, "cuMemCreate")) break;
    chunks[created++] = record;
  }
  if (created == chunks.size() && map(pages.begin, chunks)) {
    chunks_.merge(records);
    return true;
  }
  for (const Chunk& each : std::span(chunks).first(created)) {
    succeeded(driver().cuMemRelease(each.handle), "cuMemRelease");
  }
  return false;
}

Range CudaPages::chunk_at(Address address) const {
  const auto next = chunks_.upper_bound(address);
  if (next == chunks_.begin()) return {};
  const Range chunk{std::prev(next)->first, std::prev(next)->second.size};
  return chunk.contains(address) ? chunk : Range{};
}

std::size_t CudaPages::release(Range pages) {
  const std::scoped_lock guard(mutex_);
  const RelaxedCaptureGuard in_context(context_);
  return quiesce() ? destroy(pages) : 0;
}

// The new address is made ready first, so that a failure leaves the memory where it was.
std::size_t CudaPages::move(Range pages, Address to) {
  const std::scoped_lock guard(mutex_);
  const RelaxedCaptureGuard in_context(context_);
  const std::vector<Chunk> chunks = chunks_in(pages);
  if (!quiesce() || !map(to, chunks)) return 0;
  std::size_t moved = 0;
  std::span<const Chunk> rest = chunks;
  for (; !rest.empty(); rest = rest.subspan(1)) {
    const Address from = pages.begin + moved;
    if (!succeeded(driver().cuMemUnmap(from, rest.front().size), "cuMemUnmap")) break;
    auto record = chunks_.extract(from);
    record.key() = to + moved;
    chunks_.insert(std::move(record));
    moved += rest.front().size;
  }
  unmap(to + moved, rest);
  return moved;
}

void CudaPages::grant_to(int peer) {
  const std::scoped_lock guard(mutex_);
  if (std::ranges::any_of(grants_, [&](Grant each) { return each.place.ordinal == peer; })) return;
  const ContextGuard in_context(context_);
  const Grant grant{{.ordinal = peer}};
  for (const auto& [address, chunk] : chunks_) {
    check(driver().cuMemSetAccess(address, chunk.size, &grant, 1), "cuMemSetAccess");
  }
  grants_.push_back(grant);
}

std::vector<Range> CudaPages::chunks_under(Range block) const {
  if (properties_.handle_types == 0) {
    throw Error(
        "this driver cannot share virtual memory between processes: turn it off, as with "
        "PYTORCH_ALLOC_CONF=expandable_segments:False");
  }
  const std::scoped_lock guard(mutex_);
  std::vector<Range> chunks;
  for (Address at = block.begin; at < block.end(); at = chunks.back().end()) {
    if (chunks.emplace_back(chunk_at(at)).empty()) throw Error("the block was freed");
  }
  return chunks;
}

int CudaPages::export_chunk(Address address) const {
  const std::scoped_lock guard(mutex_);
  const auto chunk = chunks_.find(address);
  if (chunk == chunks_.end()) throw Error("the block was freed");
  const ContextGuard in_context(context_);
  int descriptor = -1;
  check(driver().cuMemExportToShareableHandle(&descriptor, chunk->second.handle, kDescriptorHandle,
                                              0),
        "cuMemExportToShareableHandle");
  return descriptor;
}

bool CudaPages::succeeded(Result result, const char* call) {
  ++calls_;
  if (result == Result::kSuccess) return true;
  if (result != Result::kOutOfMemory && !std::exchange(explained_, true)) {
    say("cuda:", context_.ordinal(), ": ", describe(call, result));
  }
  return false;
}

bool CudaPages::map(Address at, std::span<const Chunk> chunks) {
  std::size_t mapped = 0;
  std::size_t size = 0;
  for (const Chunk& chunk : chunks) {
    if (!succeeded(driver().cuMemMap(at + size, chunk.size, 0, chunk.handle, 0), "cuMemMap")) break;
    ++mapped;
    size += chunk.size;
  }
  if (mapped == chunks.size() &&
      succeeded(driver().cuMemSetAccess(at, size, grants_.data(), grants_.size()),
                "cuMemSetAccess")) {
    return true;
  }
  const RelaxedCaptureGuard in_context(context_);
  unmap(at, chunks.first(mapped));
  return false;
}

void CudaPages::unmap(Address at, std::span<const Chunk> chunks) {
  for (const Chunk& chunk : chunks) {
    succeeded(driver().cuMemUnmap(at, chunk.size), "cuMemUnmap");
    at += chunk.size;
  }
}

std::vector<Chunk> CudaPages::chunks_in(Range pages) const {
  std::vector<Chunk> chunks;
  const auto end = chunks_.lower_bound(pages.end());
  for (auto each = chunks_.lower_bound(pages.begin); each != end; ++each) {
    chunks.push_back(each->second);
  }
  return chunks;
}

std::size_t CudaPages::destroy(Range pages) {
  std::size_t destroyed = 0;
  const auto end = chunks_.lower_bound(pages.end());
  for (auto each = chunks_.lower_bound(pages.begin); each != end; each = chunks_.erase(each)) {
    const auto [handle, size] = each->second;
    if (!succeeded(driver().cuMemUnmap(each->first, size), "cuMemUnmap")) break;
    succeeded(driver().cuMemRelease(handle), "cuMemRelease");
    destroyed += size;
  }
  return destroyed;
}

// cudaFree waits for the whole device, and correct programs rely on that: they order their streams
// so that reuse is safe, and tell no allocator. Unmapping does not promise to wait.
//
// Short of failing a request, though, a busy device is left alone: a collective may be waiting for
// work that this very thread has yet to launch.
bool CudaPages::quiesce() {
  if (patient_) return succeeded(driver().cuCtxSynchronize(), "cuCtxSynchronize");
  // About what an idle device takes to pass an event, with a margin.
  constexpr std::chrono::microseconds kGrace{300};
  try {
    if (all_work_.completed() < all_work_.submitted()) return false;
    all_work_.commit();
    return all_work_.wait(all_work_.submitted(), kGrace);
  } catch (const Error&) {
    return false;  // The next reading of the budget reports a lost device.
  }
}

}  // namespace lowtide::cuda
