// Files that lowtide opens inside somebody else's program.
#pragma once

#include <sys/types.h>

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

namespace lowtide {

/// A device and an inode.
using FileId = std::pair<std::uint64_t, std::uint64_t>;

/// An open file, which the program may close at any moment, as a daemon does with all but three.
///
/// The program's next files then get the lowest numbers. So this one moves to a high number, where
/// a call that comes too late fails, and does not reach a file of the program's.
class Descriptor {
 public:
  /// Under 64, since the kernel stalls a process that has threads when its table first outgrows
  /// that.
  static constexpr int kLowest = 48;

  Descriptor() = default;
  /// Takes over what a call on one of the program's threads has just returned, -1 included.
  explicit Descriptor(int fresh);
  /// For any thread. If it fails, `errno` says why: EBADF if the program closed it meanwhile.
  static Descriptor open(const char* path, int flags, mode_t mode = 0);

  Descriptor(Descriptor&& other) noexcept
      : number_(std::exchange(other.number_, -1)), id_(std::move(other.id_)) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(number_, other.number_);
    std::swap(id_, other.id_);
    return *this;
  }
  ~Descriptor();

  /// Whether it was opened.
  explicit operator bool() const { return number_ >= 0; }
  /// False once the program has closed it.
  [[nodiscard]] bool is_open() const;
  [[nodiscard]] int number() const { return number_; }
  [[nodiscard]] FileId id() const { return id_; }

  /// Leaves the closing to another.
  void release() { number_ = -1; }

 private:
  Descriptor(int number, FileId id) : number_(number), id_(std::move(id)) {}

  int number_ = -1;
  FileId id_;
};

struct FolderEntry {
  std::string name;
  std::uint64_t inode;
  bool is_folder;
};

/// All but "." and "..". If it returns nothing, `errno` says why.
std::optional<std::vector<FolderEntry>> list_folder(const std::string& path);

/// Growing a file past `ulimit -f` would raise SIGXFSZ, which ends a process.
bool file_may_grow_to(std::size_t size);

}  // namespace lowtide
