#include "lowtide/cuda.h"

#include <bit>

#include "backend/cuda/profile.hpp"
#include "capi/status.hpp"
#include "runtime/cuda_sharing.hpp"
#include "runtime/shared_pools.hpp"

using namespace lowtide;
using namespace lowtide::capi;

static_assert(static_cast<int>(Piece::State::kPending) == LOWTIDE_CUDA_PENDING &&
              static_cast<int>(Piece::State::kFree) == LOWTIDE_CUDA_FREE);

lowtide_status lowtide_cuda_device_count(int* count) {
  return guarded([&] {
    int& result = required(count, "count");
    shared->require_no_fork();
    try {
      result = cuda::Driver::load().device_count();
    } catch (const cuda::Absent&) {
      result = 0;
    }
  });
}

lowtide_status lowtide_cuda_pool(int device, lowtide_pool** pool) {
  return guarded([&] {
    lowtide_pool*& result = required(pool, "pool");
    result = wrap(shared->card(device).pool);
  });
}

lowtide_pool* lowtide_cuda_existing_pool(int device) {
  CudaPool* found =
      device == LOWTIDE_CUDA_PINNED ? shared->existing_pinned() : shared->existing_card(device);
  return found == nullptr ? nullptr : wrap(found->pool);
}

void lowtide_cuda_use_virtual_memory(int use) { shared->use_virtual_memory(use != 0); }

lowtide_status lowtide_cuda_enable_peer_access(int device, int owner) {
  return guarded([&] {
    const cuda::Context& peer = shared->card(device).context;
    if (device != owner) shared->card(owner).backend.open_to(peer);
  });
}

lowtide_status lowtide_cuda_allow_peer_access(int owner) {
  return guarded([&] { shared->card(owner).backend.grant_to_all_peers(); });
}

lowtide_status lowtide_cuda_get_usage(int device, lowtide_cuda_usage* usage) {
  return guarded([&] {
    lowtide_cuda_usage& result = required(usage, "usage");
    const Card& card = shared->card(device);
    const Usage now = card.pool.usage();
    result = {now.capacity, now.used, now.outside, now.limit,
              static_cast<int>(card.core.pages != nullptr)};
  });
}

lowtide_status lowtide_cuda_largest_block(int device, size_t* size) {
  return guarded([&] {
    size_t& result = required(size, "size");
    const Pool& pool = shared->card(device).pool;
    const Usage usage = pool.usage();
    const Stats stats = pool.stats();
    const size_t most = excess(usage.capacity, usage.outside);
    const size_t busy = stats.allocated.current + stats.stranded.current + stats.held.current;
    result = round_down(excess(usage.limit == 0 ? most : std::min(most, usage.limit), busy),
                        cuda::kPageSize);
  });
}

lowtide_status lowtide_cuda_allocate(int device, size_t size, lowtide_cuda_stream stream,
                                     void** block) {
  if (block != nullptr) [[likely]] {
    *block = to_pointer(shared->allocate_warm(device, size, stream));
    if (*block != nullptr) return LOWTIDE_OK;
  }
  const lowtide_cuda_request request{.stream = stream};
  return lowtide_cuda_allocate_with(device, size, &request, block);
}

lowtide_status lowtide_cuda_allocate_with(int device, size_t size,
                                          const lowtide_cuda_request* request, void** block) {
  return guarded([&] {
    void*& result = required(block, "block") = nullptr;
    const lowtide_cuda_request& asked = required(request, "request");
    Card& card = shared->card(device);
    result = card.streams.with(asked.stream, [&](Stream& timeline) {
      const PrivatePool owner{asked.private_pool};
      return card.pool.allocate(size, {.stream = &timeline, .private_pool = owner, .at = asked.at});
    });
  });
}

lowtide_status lowtide_cuda_allocate_pinned(size_t size, void** block) {
  return guarded([&] {
    void*& result = required(block, "block") = nullptr;
    result = shared->pinned().allocate(size);
  });
}

lowtide_status lowtide_cuda_free(void* block) {
  if (shared->deallocate_warm(to_address(block))) return LOWTIDE_OK;
  return guarded([&] {
    if (block != nullptr) shared->required_owner_of(to_address(block)).pool->deallocate(block);
  });
}

lowtide_pool* lowtide_cuda_pool_of(const void* address, int* device) {
  const auto owner = shared->owner_of(to_address(address));
  if (owner.pool == nullptr) return nullptr;
  if (device != nullptr) *device = owner.device;
  return wrap(*owner.pool);
}

lowtide_status lowtide_cuda_record_stream(void* block, int device, lowtide_cuda_stream stream) {
  return guarded([&] {
    if (block == nullptr) return;
    Pool& pool = *shared->required_owner_of(to_address(block)).pool;
    shared->card(device).streams.with(stream,
                                      [&](Stream& used) { pool.record_stream(block, used); });
  });
}

lowtide_status lowtide_cuda_mark_transient(int device, lowtide_cuda_stream stream) {
  return guarded([&] { shared->card(device).streams.mark_transient(stream); });
}

lowtide_status lowtide_cuda_create_private_pool(int device, uint32_t* private_pool) {
  return guarded([&] {
    uint32_t& result = required(private_pool, "private_pool");
    result = static_cast<uint32_t>(shared->card(device).pool.create_private_pool());
  });
}

lowtide_status lowtide_cuda_release_private_pool(int device, uint32_t private_pool) {
  return guarded([&] {
    shared->captures.outside_captures([&card = shared->card(device), private_pool] {
      card.context.synchronize();
      card.pool.release_private_pool(PrivatePool{private_pool});
    });
  });
}

lowtide_status lowtide_cuda_begin_capture() {
  return guarded([] {
    shared->begin_using_cuda();
    shared->captures.begin_capture();
  });
}

lowtide_status lowtide_cuda_end_capture() {
  return guarded([] {
    shared->require_no_fork();
    shared->captures.end_capture();
  });
}

lowtide_status lowtide_cuda_visit_layout(int device, lowtide_cuda_visitor visit, void* context) {
  return guarded([&] {
    if (visit == nullptr) reject_null("visit");
    shared->require_no_fork();
    Card* card = shared->existing_card(device);
    if (card == nullptr) return;
    std::vector<lowtide_cuda_piece> pieces;
    for (const Segment& segment : card->pool.layout()) {
      pieces.clear();
      for (const auto& [address, size, requested, state] : segment.pieces) {
        pieces.push_back({address, size, requested, static_cast<lowtide_cuda_piece_state>(state)});
      }
      const lowtide_cuda_segment plain{
          .address = segment.address,
          .size = segment.size,
          .stream = static_cast<lowtide_cuda_stream>(card->streams.handle_of(segment.stream)),
          .private_pool = static_cast<uint32_t>(segment.private_pool),
          .small = static_cast<int>(segment.small),
          .pieces = pieces.data(),
          .piece_count = pieces.size()};
      visit(&plain, context);
    }
  });
}

lowtide_status lowtide_cuda_export(void* block, lowtide_cuda_ticket* ticket) {
  return guarded([&] {
    lowtide_cuda_ticket& result = required(ticket, "ticket");
    result = std::bit_cast<lowtide_cuda_ticket>(cuda::export_block(to_address(block)));
  });
}

lowtide_status lowtide_cuda_import(int device, const lowtide_cuda_ticket* ticket, void** block,
                                   size_t* size) {
  return guarded([&] {
    void*& result = required(block, "block") = nullptr;
    const auto opened = std::bit_cast<cuda::Ticket>(required(ticket, "ticket"));
    const Range range = cuda::import_block(device, opened);
    result = to_pointer(range.begin);
    if (size != nullptr) *size = range.size;
  });
}

lowtide_status lowtide_cuda_close_import(void* block) {
  return guarded([&] { cuda::close_import(to_address(block), /*idle=*/false); });
}

lowtide_status lowtide_cuda_close_idle_import(void* block) {
  return guarded([&] { cuda::close_import(to_address(block), /*idle=*/true); });
}
