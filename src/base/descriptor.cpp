#include "base/descriptor.hpp"

#include <dirent.h>
#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <memory>
#include <string_view>

namespace lowtide {
namespace {

FileId file_id_of(const struct stat& status) { return {status.st_dev, status.st_ino}; }

/// Nothing if it is not open. Zeros for a folder of a process that has ended, which has no status.
std::optional<FileId> file_id_of(int number) {
  struct stat status{};
  if (::fstat(number, &status) == 0) return file_id_of(status);
  return errno == ENOENT || errno == ESRCH ? std::optional(FileId()) : std::nullopt;
}

bool refers_to(int number, FileId id) {
  const std::optional<FileId> now = file_id_of(number);
  return now && (*now == id || *now == FileId());
}

/// Nothing if the number that was just opened is already the program's. Programs set O_NONBLOCK
/// on sockets, pipes and folders but not on plain files, which spares those a look at the path.
std::optional<FileId> id_if_own(int number, const char* path, int flags) {
  const int found = ::fcntl(number, F_GETFL);
  if (found == -1 || ((found ^ flags) & (O_ACCMODE | O_NONBLOCK)) != 0) return std::nullopt;
  struct stat opened{};
  struct stat named{};
  if (::fstat(number, &opened) != 0) return file_id_of(number);
  const bool own = S_ISREG(opened.st_mode) || ::stat(path, &named) != 0 ||
                   file_id_of(named) == file_id_of(opened);
  return own ? std::optional(file_id_of(opened)) : std::nullopt;
}

/// A higher number for the same file or, if there is none, `fresh` itself. That is never a
/// standard stream's, which the program may have closed and yet write to.
int renumber(int fresh) {
  if (fresh < 0 || fresh >= Descriptor::kLowest) return fresh;
  if (const int high = ::fcntl(fresh, F_DUPFD_CLOEXEC, Descriptor::kLowest); high >= 0) return high;
  return fresh > STDERR_FILENO ? fresh : ::fcntl(fresh, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
}

}  // namespace

Descriptor::Descriptor(int fresh) : number_(renumber(fresh)) {
  if (number_ != fresh) ::close(fresh);
  if (number_ >= 0) id_ = file_id_of(number_).value_or(FileId());
}

// No call opens a file at a chosen number, so it has a low one for an instant. The first check must
// come before the copy: to close even a copy of the program's file would drop its locks.
Descriptor Descriptor::open(const char* path, int flags, mode_t mode) {
  flags |= O_NONBLOCK | O_CLOEXEC;
  const int fresh = ::open(path, flags, mode);
  if (fresh < 0) return {};
  if (const std::optional<FileId> id = id_if_own(fresh, path, flags)) {
    const int number = renumber(fresh);
    if (number == fresh) return {number, *id};
    const bool kept = refers_to(fresh, *id);
    ::close(kept ? fresh : number);
    if (kept) return {number, *id};
  }
  errno = EBADF;
  return {};
}

Descriptor::~Descriptor() {
  const int error = errno;
  if (is_open()) ::close(number_);
  errno = error;
}

bool Descriptor::is_open() const { return number_ >= 0 && refers_to(number_, id_); }

std::optional<std::vector<FolderEntry>> list_folder(const std::string& path) {
  Descriptor folder = Descriptor::open(path.c_str(), O_RDONLY | O_DIRECTORY);
  // closedir closes the number, whoever has it by then.
  const auto close_if_own = [&](DIR* stream) {
    if (folder.is_open()) ::closedir(stream);
    folder.release();
  };
  const std::unique_ptr<DIR, decltype(close_if_own)> stream(
      folder ? ::fdopendir(folder.number()) : nullptr, close_if_own);
  if (stream == nullptr) return std::nullopt;
  std::vector<FolderEntry> entries;
  while (const dirent* entry = ::readdir(stream.get())) {
    const std::string_view name = entry->d_name;
    if (name == "." || name == "..") continue;
    entries.push_back({std::string(name), entry->d_ino, entry->d_type == DT_DIR});
  }
  if (folder.is_open()) return entries;
  errno = EBADF;
  return std::nullopt;
}

bool file_may_grow_to(std::size_t size) {
  rlimit limit{};
  return ::getrlimit(RLIMIT_FSIZE, &limit) != 0 || size <= limit.rlim_cur;
}

}  // namespace lowtide
