#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "lowtide/error.hpp"
#include "lowtide/events.hpp"
#include "lowtide/export.h"
#include "lowtide/layout.hpp"
#include "lowtide/settings.hpp"
#include "lowtide/stats.hpp"
#include "lowtide/stream.hpp"

namespace lowtide {

class PoolCore;

/// What a request may ask for beyond its size.
struct Request {
  /// A power of two up to the page size, or 0 for the device's own alignment (64 on the host).
  std::size_t alignment = 0;
  /// Host only. A large zeroed block takes fresh pages, which cost nothing until touched.
  bool zeroed = false;
  /// The stream that will use the block. Once freed, it is pending until that work completes.
  Stream* stream = nullptr;
  /// The caller owns `stream` and is between operations, so a request that does not fit may commit.
  bool at_boundary = false;
  PrivatePool private_pool = PrivatePool::kNone;
  /// Exactly this address, which must be free in `private_pool` and on `stream`. It lets a graph's
  /// blocks be put back where they were captured.
  void* at = nullptr;
};

/// Where a block lies, in a pool of heaps.
struct Location {
  std::uint64_t heap;  ///< The back end's handle.
  std::size_t offset;
};

/// How full a device is, in bytes.
struct Usage {
  std::size_t capacity;
  std::size_t used;     ///< By anyone.
  std::size_t outside;  ///< The part of `used` that is not this pool's.
  std::size_t limit;    ///< On the pool's reserved bytes, or 0 for none.
  bool under_pressure;  ///< Above the low watermark, of the capacity or of the limit.
  std::string source;   ///< Where the capacity comes from.
};

/// A caching allocator for one device's memory.
///
/// Every member is thread-safe, and a host pool keeps working in the child of a fork. A call that
/// throws leaves the pool intact.
class LOWTIDE_API Pool {
 public:
  /// A pool of host memory. `settings` override the `LOWTIDE_` environment variables.
  explicit Pool(const Settings& settings = {});
  /// For back ends, which build the core.
  explicit Pool(std::unique_ptr<PoolCore> core);
  /// Releases all of the pool's memory, live blocks included.
  ~Pool();

  Pool(const Pool&) = delete;
  Pool& operator=(const Pool&) = delete;

  /// Returns null for a size of zero. Throws OutOfMemory or InvalidArgument.
  [[nodiscard]] void* allocate(std::size_t size);
  [[nodiscard]] void* allocate(std::size_t size, const Request& request);

  /// Any thread may free any block; null is ignored. Throws InvalidPointer.
  void deallocate(void* block);

  /// As `realloc`, for host memory. A block of 8 MiB or more grows in place or by moving its pages,
  /// so only the growth must fit. If it throws, the block is as it was. A block that moves keeps
  /// only the device's own alignment.
  [[nodiscard]] void* reallocate(void* block, std::size_t size);

  /// The size that a live block was requested with. Throws InvalidPointer.
  [[nodiscard]] std::size_t block_size(const void* block) const;

  /// Gives all cached memory back to the system, and returns its size. It first waits for the
  /// streams that any thread may commit, so their pending memory goes too.
  std::size_t empty_cache();

  /// Gives back about `size` bytes of the cache, in whole pages or heaps, and returns how many.
  std::size_t release(std::size_t size);

  /// Runs the collector and idle release now, and returns the bytes released. A background thread
  /// does this by itself; below the low watermark it releases only what has long been idle.
  std::size_t collect();

  /// Notes that another stream uses a live block. Throws InvalidPointer or InvalidArgument.
  void record_stream(void* block, Stream& stream);

  /// Free memory in a private pool is held for its later requests, and never moved or released.
  [[nodiscard]] PrivatePool create_private_pool();
  /// Makes its free memory cache. Its live blocks stay valid. Throws InvalidArgument.
  void release_private_pool(PrivatePool pool);

  /// While any graph is being captured the pool never waits, queries a stream or unmaps. Call it on
  /// every pool that uses the captured stream.
  void begin_capture();
  void end_capture();

  /// Throws InvalidPointer, or InvalidArgument if the pool is paged.
  [[nodiscard]] Location locate(const void* block) const;

  /// All reserved memory, in the order of its addresses. Takes time for each block.
  [[nodiscard]] std::vector<Segment> layout() const;

  [[nodiscard]] Subscription subscribe(Event event, Callback callback);

  /// Takes a fresh reading of the device.
  [[nodiscard]] Usage usage() const;

  /// One consistent view of all counters.
  [[nodiscard]] Stats stats() const;
  void reset_peaks();

  /// Changes all of the given settings, or throws InvalidArgument and changes none.
  void configure(const Settings& settings);
  [[nodiscard]] std::vector<SettingState> settings() const;

  /// The device's name, such as "cpu".
  [[nodiscard]] const std::string& device() const;

 private:
  friend class PoolCore;
  std::unique_ptr<PoolCore> core_;
};

/// The process-wide pool of a device, which every binding and adapter shares. It is never
/// destroyed, so its blocks may be freed after `main` returns. Throws InvalidArgument.
LOWTIDE_API Pool& shared_pool(std::string_view device = "cpu");

/// The shared pools that exist so far. Creates none.
LOWTIDE_API std::vector<Pool*> shared_pools();

/// Whether this process's large `malloc`s go to the shared host pool, as under `lowtide run
/// --malloc`.
LOWTIDE_API bool serves_malloc();

}  // namespace lowtide
