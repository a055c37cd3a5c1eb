// What the host pool offers to the preloaded library, which finds it at run time.
#pragma once

#include <cstddef>

#include "lowtide/export.h"

namespace lowtide::preload {

/// From this size up, a request is the pool's. Smaller ones are too many for one lock, and too
/// small a part of any job's memory to matter.
inline constexpr std::size_t kLeastSize = std::size_t{64} << 10U;

/// The functions that return a bool return false for what is the next allocator's business. None
/// changes `errno`, or is a point at which a thread can be cancelled.
struct Service {
  /// Puts the pool to work. Returns false if it is turned off, or says why it cannot.
  bool (*start)(bool program_has_python) noexcept;

  /// A refusal is a null `block`. An alignment of 0 is the usual one.
  bool (*allocate)(std::size_t size, std::size_t alignment, bool zeroed, void*& block) noexcept;
  /// Likewise, and then the old block is as it was.
  bool (*reallocate)(void*& block, std::size_t size) noexcept;
  bool (*deallocate)(void* block) noexcept;
  bool (*size_of)(const void* block, std::size_t& size) noexcept;
  /// Returns whether there was any.
  bool (*empty_cache)() noexcept;

  void (*before_new_thread)() noexcept;
  void (*after_new_limit)() noexcept;

  // What `operator new` needs of the C++ library, which the preloaded one does not link.

  /// Calls the new-handler, or throws std::bad_alloc if there is none.
  void (*on_failed_new)();
  void* (*null_if_thrown)(void* (*allocate)(std::size_t, std::size_t), std::size_t size,
                          std::size_t alignment) noexcept;
};

}  // namespace lowtide::preload

/// The number changes with Service, so that libraries of different releases never mix.
extern "C" LOWTIDE_API const lowtide::preload::Service lowtide_preload_service_1;
