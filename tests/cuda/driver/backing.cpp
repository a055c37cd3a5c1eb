#include "backing.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "machine.hpp"

namespace standin {
namespace {

int create_file(const std::string& name) {
  const int file = memfd_create(name.c_str(), MFD_CLOEXEC);
  if (file < 0) fail(kOperatingSystem);
  return file;
}

off_t position(std::size_t offset) { return static_cast<off_t>(offset); }

}  // namespace

std::size_t host_page() { return sysconf(_SC_PAGESIZE); }

Backing::Backing(int device, std::size_t size) : device_(device), size_(size), charged_(true) {
  static const int common = create_file("standin-cuda");
  static std::size_t end = 0;
  Device& card = machine().devices.at(device);
  if (size + machine().settings.unusable > card.available()) fail(kOutOfMemory);
  card.used += size;
  file_ = common;
  start_ = end;
  end += round_up(size, host_page());
}

Backing::Backing(int descriptor) : own_file_(true) {
  constexpr std::string_view kPrefix = "/memfd:standin-cuda-";
  std::array<char, 64> name{};
  const std::string link = "/proc/self/fd/" + std::to_string(descriptor);
  const bool ours = readlink(link.c_str(), name.data(), name.size() - 1) > 0 &&
                    std::string_view(name.data()).starts_with(kPrefix);
  require(ours, kInvalidValue, "the descriptor is not that of an exported allocation");
  struct stat status{};
  fstat(descriptor, &status);
  device_ = name.at(kPrefix.size()) - '0';
  size_ = status.st_size;
  file_ = fcntl(descriptor, F_DUPFD_CLOEXEC, 0);
  if (file_ < 0) fail(kOperatingSystem);
}

Backing::~Backing() {
  if (charged_) machine().devices[device_].used -= size_;
  if (own_file_)
    close(file_);
  else
    zero(0, round_up(size_, host_page()));
}

void Backing::read(std::size_t offset, std::byte* to, std::size_t size) const {
  const ssize_t done = pread(file_, to, size, position(start_ + offset));
  if (done < 0) std::abort();
  std::memset(to + done, 0, size - done);  // The file ends at the last byte written.
}

void Backing::write(std::size_t offset, const std::byte* from, std::size_t size) const {
  if (std::cmp_not_equal(pwrite(file_, from, size, position(start_ + offset)), size)) std::abort();
}

void Backing::zero(std::size_t offset, std::size_t size) const {
  fallocate(file_, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, position(start_ + offset),
            position(size));
}

int Backing::share() {
  if (own_file_) return file_;
  const int file = create_file("standin-cuda-" + std::to_string(device_));
  if (ftruncate(file, position(size_)) != 0) std::abort();
  const off_t end = position(start_ + size_);
  for (off_t from = position(start_); (from = lseek(file_, from, SEEK_DATA)) >= 0 && from < end;) {
    off_t to = from - position(start_);
    const off_t length = std::min(end, lseek(file_, from, SEEK_HOLE)) - from;
    if (copy_file_range(file_, &from, file, &to, length, 0) <= 0) std::abort();
  }
  zero(0, size_);
  file_ = file;
  start_ = 0;
  own_file_ = true;
  return file_;
}

bool Backing::locked() const {
  if (!own_file_) return false;
  if (flock(file_, LOCK_EX | LOCK_NB) != 0) return true;
  flock(file_, LOCK_UN);
  return false;
}

}  // namespace standin
