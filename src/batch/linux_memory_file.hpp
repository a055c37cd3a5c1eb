#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "base/bytes.hpp"
#include "base/descriptor.hpp"

namespace lowtide::batch {

/// Throws std::system_error with the cause of the system call that has just failed.
[[noreturn]] void throw_system_error(const std::string& what);

/// An open description of a nameless file in memory.
///
/// Its locks belong to that description, so they last as long as any process has it open or mapped.
/// That is how one process can tell that another and all of its forks have ended.
class MemoryFile {
 public:
  static MemoryFile create(const char* name);
  /// Opens anew what a process has open. Nothing if that is not a file of this `name`.
  static std::optional<MemoryFile> open(int pid, int descriptor, const char* name);

  [[nodiscard]] const Descriptor& descriptor() const { return file_; }

  /// Fails if another description has a lock on any of them.
  [[nodiscard]] bool lock(Range bytes) const;
  void unlock(Range bytes) const;
  /// Whether another description has a lock on any of them. True if that cannot be told.
  [[nodiscard]] bool is_locked(Range bytes) const;

  /// Gives the memory of these bytes back to the system.
  void discard(Range bytes) const;

 private:
  explicit MemoryFile(int descriptor);

  Descriptor file_;
};

/// Unmaps its range.
class Mapping {
 public:
  /// Throws std::system_error.
  Mapping(const MemoryFile& file, Range part);
  ~Mapping() { shrink(0); }

  Mapping(const Mapping&) = delete;
  Mapping& operator=(const Mapping&) = delete;

  [[nodiscard]] Range part() const { return part_; }
  [[nodiscard]] void* at(std::size_t offset) const {
    return to_pointer(begin_ + (offset - part_.begin));
  }
  /// Keeps the pages of the first `size` bytes.
  void shrink(std::size_t size);

 private:
  Range part_;
  Address begin_;
};

std::size_t base_page();

}  // namespace lowtide::batch
