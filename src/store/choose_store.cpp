#include "store/choose_store.hpp"

#include "base/log.hpp"
#include "store/paged_store.hpp"

namespace lowtide {
namespace {

bool works(PageDriver& pages) {
  const std::size_t size = pages.page_traits().page_size;
  const Range page{pages.reserve(size), size};
  if (page.begin == 0) return false;
  const bool backed = pages.back(page);
  pages.unreserve(page);
  return backed;
}

bool works(HeapDriver& heaps) {
  const std::optional<Heap> heap = heaps.create(heaps.heap_traits().granule);
  if (heap) heaps.destroy(*heap);
  return heap.has_value();
}

}  // namespace

PageDriver* working_pages(Backend& backend) {
  PageDriver* pages = backend.pages();
  // If neither works, the device is merely full for now.
  if (pages == nullptr || backend.heaps() == nullptr || works(*pages) || !works(*backend.heaps())) {
    return pages;
  }
  say(backend.traits().name,
      " advertises virtual memory but fails to map it, so the pool uses heaps");
  return nullptr;
}

Geometry geometry_of(const DeviceTraits& device, const PageDriver* pages) {
  const PageTraits traits = pages == nullptr ? PageTraits{} : pages->page_traits();
  const bool chunked = traits.max_chunk != 0;
  return {.alignment = device.alignment,
          .page_size = traits.page_size,
          .slabs = device.streams == Streams::kNone && !device.blocking && !chunked,
          .chunks = chunked ? pages : nullptr};
}

std::unique_ptr<Store> make_store(PageDriver* pages, const Store::Parts& parts) {
  if (pages != nullptr) return std::make_unique<PagedStore>(*pages, parts);
  return std::make_unique<HeapStore>(*parts.backend.heaps(), parts);
}

}  // namespace lowtide
