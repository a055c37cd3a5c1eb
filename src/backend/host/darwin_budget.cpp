// How full a Mac is. Its CPU and GPU share this memory, so Metal's heaps count too.
#include <dispatch/dispatch.h>
#include <mach/mach.h>
#include <sys/sysctl.h>

#include <atomic>
#include <optional>

#include "backend/host/sysctl.hpp"
#include "backend/host/system.hpp"
#include "base/fork.hpp"

namespace lowtide::host {
namespace {

constexpr std::uintptr_t kStrained =
    DISPATCH_MEMORYPRESSURE_WARN | DISPATCH_MEMORYPRESSURE_CRITICAL;

/// What the kernel can hand out without compressing or swapping. host_statistics64 has the same
/// counts, but after a few calls in a second it repeats its last answer.
std::optional<std::size_t> available_bytes() {
  std::size_t pages = 0;
  for (const char* name :
       {"vm.page_free_count", "vm.page_pageable_external_count", "vm.page_purgeable_count"}) {
    const auto count = read_sysctl(sysctlbyname, name);
    if (!count) return std::nullopt;
    pages += *count;
  }
  return pages * vm_kernel_page_size;
}

/// The level that the last memory-pressure notification gave.
std::atomic<std::uintptr_t> notified_level = DISPATCH_MEMORYPRESSURE_NORMAL;

// A child gets no notification, so it would never learn that the pressure has passed.
const ForkHandler kForgetLevel([] { notified_level = DISPATCH_MEMORYPRESSURE_NORMAL; });

void listen_for_pressure() {
  static std::atomic_flag listening;
  if (listening.test_and_set()) return;
  dispatch_source_t source = dispatch_source_create(
      DISPATCH_SOURCE_TYPE_MEMORYPRESSURE, 0, DISPATCH_MEMORYPRESSURE_NORMAL | kStrained, nullptr);
  if (source == nullptr) return;
  dispatch_set_context(source, source);
  dispatch_source_set_event_handler_f(source, [](void* context) {
    notified_level = dispatch_source_get_data(static_cast<dispatch_source_t>(context));
  });
  dispatch_activate(source);
}

/// In the same terms as a notification.
std::optional<std::uint64_t> kernel_level() {
  return read_sysctl(sysctlbyname, "kern.memorystatus_vm_pressure_level");
}

// There is no ceiling: a Mac swaps rather than kills.
Budget read_budget() {
  const std::size_t ram = read_sysctl(sysctlbyname, "hw.memsize").value_or(0);
  const std::optional<std::uint64_t> level = kernel_level();
  const bool strained = ((level ? *level : notified_level.load()) & kStrained) != 0;
  return {.capacity = ram,
          .used = excess(ram, available_bytes().value_or(ram)),
          .source = "the machine's RAM",
          .strained_above = strained ? 0 : SIZE_MAX};
}

}  // namespace

BudgetReader native_budget() {
  // Once a process has used libdispatch, its forked children crash if they do, as Accelerate's
  // BLAS does. So subscribe only where the kernel will not tell the level when asked.
  if (!kernel_level()) listen_for_pressure();
  return read_budget;
}

}  // namespace lowtide::host
