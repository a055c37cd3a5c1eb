// Serves NumPy's arrays from the shared host pool.
//
// PyDataMem_SetHandler holds for one context, so it misses other threads, running asyncio tasks and
// later notebook cells. Every context falls back on the capsule PyDataMem_DefaultHandler, so that
// is pointed at lowtide instead. Older arrays share the capsule: their blocks are foreign to the
// pool, and go back to the allocator that made them.

#include "numpy.hpp"

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <stdexcept>

#include "lowtide/lowtide.h"

namespace nb = nanobind;

namespace lowtide::python {
namespace {

// NumPy's ABI, the same from 1.22 through 2. Stating it here spares the build NumPy's headers.
constexpr std::size_t kDefaultHandlerSlot = 306;
constexpr const char* kCapsuleName = "mem_handler";

struct Handler {
  std::array<char, 127> name;
  std::uint8_t version;
  void* context;
  void* (*malloc)(void* context, std::size_t size);
  void* (*calloc)(void* context, std::size_t count, std::size_t size);
  void* (*realloc)(void* context, void* block, std::size_t size);
  void (*free)(void* context, void* block, std::size_t size);
};

// Both are set once.
lowtide_pool* host_pool = nullptr;
const Handler* previous = nullptr;

/// To NumPy, null means failure, so an empty request gets a block too.
std::size_t at_least_one(std::size_t size) { return std::max<std::size_t>(size, 1); }

void* allocate(void* /*context*/, std::size_t size) {
  void* block = nullptr;
  lowtide_allocate(host_pool, at_least_one(size), &block);
  return block;
}

void* allocate_zeroed(void* /*context*/, std::size_t count, std::size_t size) {
  if (count == 0 || size == 0) count = size = 1;
  void* block = nullptr;
  lowtide_allocate_zeroed(host_pool, count, size, &block);
  return block;
}

void free_block(void* /*context*/, void* block, std::size_t size) {
  const lowtide_status status = lowtide_free(host_pool, block);
  if (status == LOWTIDE_FOREIGN_POINTER) {
    previous->free(previous->context, block, size);
  } else if (status != LOWTIDE_OK) {
    std::fprintf(stderr, "lowtide: ignored a free from NumPy: %s\n", lowtide_last_error());
  }
}

void* reallocate(void* /*context*/, void* block, std::size_t size) {
  const lowtide_status status = lowtide_reallocate(host_pool, at_least_one(size), &block);
  if (status == LOWTIDE_FOREIGN_POINTER) return previous->realloc(previous->context, block, size);
  return status == LOWTIDE_OK ? block : nullptr;
}

constinit Handler handler{.name = {"lowtide"},
                          .version = 1,
                          .context = nullptr,
                          .malloc = allocate,
                          .calloc = allocate_zeroed,
                          .realloc = reallocate,
                          .free = free_block};

void install(const nb::capsule& array_api) {
  if (previous != nullptr) return;
  if (lowtide_shared_pool("cpu", &host_pool) != LOWTIDE_OK) {
    throw std::runtime_error(lowtide_last_error());
  }
  PyObject* const capsule = *static_cast<PyObject***>(array_api.data())[kDefaultHandlerSlot];
  previous = static_cast<const Handler*>(PyCapsule_GetPointer(capsule, kCapsuleName));
  if (previous == nullptr || PyCapsule_SetPointer(capsule, &handler) != 0) throw nb::python_error();
}

}  // namespace

void bind_numpy(nb::module_& module) {
  module.def("install_numpy", &install, nb::arg("array_api"));
  module.def("last_error", &lowtide_last_error);
}

}  // namespace lowtide::python
