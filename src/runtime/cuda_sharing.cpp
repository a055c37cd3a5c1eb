#include "runtime/cuda_sharing.hpp"

#include <map>

#include "runtime/shared_pools.hpp"

namespace lowtide::cuda {
namespace {

// The child of a fork refuses all of this before it would take the lock.
constinit Lock imports_lock{Rank::kLeaf};

std::multimap<Address, std::shared_ptr<Import>>& open_imports() REQUIRES(imports_lock) {
  static Immortal<std::multimap<Address, std::shared_ptr<Import>>> imports;
  return *imports;
}

Export find_export(Address block) {
  const int device = shared->required_owner_of(block).device;
  if (device == LOWTIDE_CUDA_PINNED) throw InvalidArgument("pinned memory cannot be exported");
  Card& card = shared->card(device);
  const Range range{block, card.pool.block_size(to_pointer(block))};
  if (card.core.pages == nullptr) {
    return {card.context, range, card.pool.locate(to_pointer(block)).heap};
  }
  const CudaPages* pages = card.backend.pages();
  return {card.context, range, 0, pages, pages->chunks_under(range)};
}

}  // namespace

Ticket export_block(Address block) {
  find_export(block);  // So that the exporting process is the one that gets any error.
  static const Exporter& exporter = Exporter::start(&find_export);
  return exporter.ticket_for(block);
}

Range import_block(int device, const Ticket& ticket) {
  const auto opened = std::make_shared<Import>(shared->card(device).backend.importer(), ticket);
  const LockGuard guard(imports_lock);
  open_imports().emplace(opened->block().begin, opened);
  return opened->block();
}

void close_import(Address block, bool idle) {
  shared->require_no_fork();
  std::shared_ptr<Import> closed;
  {
    const LockGuard guard(imports_lock);
    if (auto node = open_imports().extract(block)) closed = std::move(node.mapped());
  }
  if (!closed) throw InvalidPointer(concat(to_pointer(block), " is not an open import"));
  if (idle) closed->mark_idle();
  shared->captures.outside_captures([open = std::move(closed)]() mutable { open.reset(); });
}

}  // namespace lowtide::cuda
