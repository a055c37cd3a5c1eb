#include "backend/shared/linux_shared_backend.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>

namespace lowtide::shared_memory {
namespace {

using std::chrono_literals::operator""us;

constexpr std::size_t kSharedPage = 2 * kMiB;
/// A process that receives from hundreds of workers maps this much of each, or far less where
/// addresses are capped.
constexpr std::size_t kUsualReservation = 16 * kGiB;
constexpr std::size_t kCappedReservation = 8 * kMiB;
constexpr int kMadvPopulateWrite = 23;  // Linux 5.14

}  // namespace

Address map_part(const Descriptor& file, Range part, std::size_t alignment) {
  if (!file.is_open()) {
    errno = EBADF;
    return 0;
  }
  const std::size_t padded = part.size + alignment;
  void* room = mmap(nullptr, padded, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (room == MAP_FAILED) return 0;
  const Range whole{to_address(room), padded};
  const Range wanted{round_up(whole.begin, alignment), part.size};
  void* begin = to_pointer(wanted.begin);
  if (mmap(begin, part.size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, file.number(),
           static_cast<off_t>(part.begin)) == MAP_FAILED) {
    munmap(room, padded);
    return 0;
  }
  for (const Range edge :
       {Range::between(whole.begin, wanted.begin), Range::between(wanted.end(), whole.end())}) {
    if (!edge.empty()) munmap(to_pointer(edge.begin), edge.size);
  }
  madvise(begin, part.size, MADV_DONTDUMP);  // A core dump would give every hole memory.
  return wanted.begin;
}

SharedBackend::Origin SharedBackend::origin_of(Address address) const {
  const auto& [begin, part] = *std::prev(parts_.upper_bound(address));
  return {part, begin};
}

DeviceTraits SharedBackend::traits() const {
  DeviceTraits traits = host_->traits();
  traits.name = kDeviceName;
  traits.host = false;
  return traits;
}

// Its pages cannot move, and releasing one to back another is no cheaper than growing. Yet a pool
// that grew ahead would do so in every worker, so the costs ask for the least slack.
PageTraits SharedBackend::page_traits() const {
  const bool capped = host_->pages()->page_traits().reservation < kUsualReservation;
  return {.page_size = kSharedPage,
          .reservation = capped ? kCappedReservation : kUsualReservation,
          .back_cost = 1000us,
          .move_cost = 0us};
}

Address SharedBackend::reserve(std::size_t size) {
  if (size > space_.size) return 0;
  std::map<Address, Range> record = {{0, space_.first(size)}};
  ++calls_;
  const Address begin = map_part(file_, space_.first(size), kSharedPage);
  if (begin == 0) return 0;
  auto node = record.extract(0);
  node.key() = begin;
  parts_.insert(std::move(node));
  space_ = space_.after(size);
  return begin;
}

void SharedBackend::unreserve(Range reservation) {
  ++calls_;
  munmap(to_pointer(reservation.begin), reservation.size);
  parts_.erase(reservation.begin);
}

// The pages get their memory now, so that the system's figure has all that the pool has claimed.
bool SharedBackend::back(Range pages) {
  ++calls_;
  if (madvise(to_pointer(pages.begin), pages.size, kMadvPopulateWrite) == 0) return true;
  if (errno != EINVAL) {
    release(pages);
    return false;
  }
  const auto step = static_cast<std::size_t>(getpagesize());
  auto* bytes = static_cast<volatile char*>(to_pointer(pages.begin));
  for (std::size_t offset = 0; offset < pages.size; offset += step) bytes[offset] = 0;
  return true;
}

std::size_t SharedBackend::release(Range pages) {
  ++calls_;
  return madvise(to_pointer(pages.begin), pages.size, MADV_REMOVE) == 0 ? pages.size : 0;
}

}  // namespace lowtide::shared_memory
