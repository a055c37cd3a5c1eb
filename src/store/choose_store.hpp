#pragma once

#include <memory>

#include "backend/backend.hpp"
#include "store/heap_store.hpp"

namespace lowtide {

/// The back end's pages, or null if it has none, or they fail where its heaps work.
PageDriver* working_pages(Backend& backend);

Geometry geometry_of(const DeviceTraits& device, const PageDriver* pages);

/// A paged store on `pages`, or a heap store if that is null.
std::unique_ptr<Store> make_store(PageDriver* pages, const Store::Parts& parts);

}  // namespace lowtide
