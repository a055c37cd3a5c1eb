#include "cuda.hpp"

#include <nanobind/stl/map.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>

#include "lowtide/cuda.h"
#include "lowtide/pool.hpp"
#include "lowtide/pool_defaults.hpp"
#include "python_callback.hpp"
#include "released_gil.hpp"

namespace nb = nanobind;

namespace lowtide::python {
namespace {

using Unlocked = nb::call_guard<ReleasedGil>;

void check(lowtide_status status) {
  if (status == LOWTIDE_OUT_OF_MEMORY) throw OutOfMemory(lowtide_last_error());
  if (status != LOWTIDE_OK) throw std::runtime_error(lowtide_last_error());
}

template <auto kGive>
void give(std::string_view device, const std::map<std::string, std::string>& values) {
  Settings settings;
  for (const auto& [name, value] : values) settings.push_back({.name = name, .value = value});
  kGive(device, settings);
}

void subscribe_shared(SharedSubscription* self, std::string_view device, std::uint64_t token,
                      bool last_resort) {
  const Event event = last_resort ? Event::kLastResort : Event::kPressure;
  new (self) SharedSubscription(device, event, PythonCallback(token));
}

/// Python may destroy a stream at any time, so each is transient.
std::uintptr_t allocate(int device, std::size_t size, std::uintptr_t stream,
                        std::uint32_t private_pool) {
  const lowtide_cuda_request request{reinterpret_cast<lowtide_cuda_stream>(stream), private_pool};
  check(lowtide_cuda_mark_transient(device, request.stream));
  void* block = nullptr;
  check(lowtide_cuda_allocate_with(device, size, &request, &block));
  return reinterpret_cast<std::uintptr_t>(block);
}

void deallocate(std::uintptr_t block, int /*device*/) {
  check(lowtide_cuda_free(reinterpret_cast<void*>(block)));
}

std::uint32_t create_private_pool(int device) {
  std::uint32_t pool = 0;
  check(lowtide_cuda_create_private_pool(device, &pool));
  return pool;
}

bool uses_virtual_memory(int device) {
  lowtide_cuda_usage usage{};
  check(lowtide_cuda_get_usage(device, &usage));
  return usage.paged != 0;
}

int device_count() {
  int count = 0;
  check(lowtide_cuda_device_count(&count));
  return count;
}

}  // namespace

void bind_cuda(nb::module_& module) {
  module.def("configure_shared", &give<configure_shared>, Unlocked());
  module.def("suggest_shared", &give<suggest_shared>, Unlocked());
  module.def("figures_since_start", &figures_since_start);
  nb::class_<SharedSubscription>(module, "SharedSubscription")
      .def("__init__", &subscribe_shared)
      .def("reset", &SharedSubscription::reset);

  module.def("cuda_device_count", &device_count);
  module.def("cuda_use_virtual_memory",
             [](bool use) { lowtide_cuda_use_virtual_memory(use ? 1 : 0); });
  module.def("cuda_uses_virtual_memory", &uses_virtual_memory, Unlocked());
  module.def(
      "cuda_allow_peer_access", [](int owner) { check(lowtide_cuda_allow_peer_access(owner)); },
      Unlocked());
  module.def("cuda_allocate", &allocate, Unlocked());
  module.def("cuda_free", &deallocate, Unlocked());
  module.def("cuda_create_private_pool", &create_private_pool, Unlocked());
  module.def("cuda_begin_capture", [] { check(lowtide_cuda_begin_capture()); }, Unlocked());
  module.def("cuda_end_capture", [] { check(lowtide_cuda_end_capture()); }, Unlocked());
}

}  // namespace lowtide::python
