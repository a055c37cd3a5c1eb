#pragma once

#include <sys/uio.h>

#include <atomic>
#include <map>
#include <span>
#include <string>

#include "base/bytes.hpp"
#include "base/descriptor.hpp"
#include "base/lock.hpp"

namespace lowtide::spill {

/// A file with no name, and which parts of it are taken. Thread-safe.
class File {
 public:
  /// Every offset, size and buffer is aligned to this, as direct I/O needs.
  static constexpr std::size_t kSector = 4 * kKiB;

  /// Throws InvalidArgument if the folder is in memory, or no file can be made there.
  explicit File(std::string folder);

  [[nodiscard]] const std::string& folder() const { return folder_; }
  /// The most to transfer in one call.
  [[nodiscard]] std::size_t chunk_size() const;

  /// The lowest place that is free, so that the file grows only if it must.
  std::size_t take(std::size_t size) EXCLUDES(lock_);
  void give_back(std::size_t offset) noexcept EXCLUDES(lock_);
  /// Empties the file if no part is taken.
  void trim() noexcept EXCLUDES(lock_);

  // These throw std::runtime_error unless all of it is transferred.
  void write(std::span<const iovec> buffers, std::size_t offset);
  void read(std::span<const iovec> buffers, std::size_t offset);

  void close() noexcept { file_ = {}; }

 private:
  /// Returns the number of bytes, or the negative of an `errno`.
  template <typename Call>
  std::ptrdiff_t transfer(const Call& call, std::span<const iovec> buffers, std::size_t offset);

  const std::string folder_;
  Descriptor file_;
  std::atomic<bool> direct_ = false;
  Lock lock_{Rank::kLeaf};
  std::map<std::size_t, std::size_t> taken_ GUARDED_BY(lock_);  ///< Sizes by offset.
  std::size_t first_gap_ GUARDED_BY(lock_) = 0;                 ///< All before it is taken.
};

/// `folder` as an absolute path or, if it is empty, the first usual one that is on a disk. Throws
/// as File does.
std::string usable_folder(const std::string& folder);

}  // namespace lowtide::spill
