#include "batch/linux_batch_file.hpp"

#include <sys/prctl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <random>

namespace lowtide::batch {
namespace {

constexpr const char* kBatchesName = "lowtide-batches";
constexpr Range kLifeLock{0, 1};
/// A pool has a reservation for each tier, and more only when addresses are capped.
constexpr std::size_t kMostIdleMappings = 16;
/// A sweep is followed by a pause of this many times its length.
constexpr int kSweepPause = 50;

Range lock_of_member(unsigned number) { return {kLifeLock.end() + number, 1}; }

}  // namespace

BatchFile::BatchFile(MemoryFile file)
    : file_(std::move(file)), header_(file_, {0, sizeof(Header)}) {}

std::unique_ptr<BatchFile> BatchFile::create() {
  if (!file_may_grow_to(kBlockSpace.end())) {
    errno = EFBIG;
    throw_system_error("ulimit -f allows no file for batches");
  }
  MemoryFile made = MemoryFile::create(kBatchesName);
  if (::ftruncate(made.descriptor().number(), static_cast<off_t>(kBlockSpace.end())) != 0 ||
      !made.lock(kLifeLock)) {
    throw_system_error("cannot make a file for batches");
  }
  const auto others = MemoryFile::open(::getpid(), made.descriptor().number(), kBatchesName);
  if (::prctl(PR_GET_DUMPABLE) != 1 || !others || !others->is_locked(kLifeLock)) {
    errno = EACCES;
    throw_system_error("other processes cannot reach this one's files through /proc");
  }
  auto file = std::make_unique<BatchFile>(std::move(made));
  std::random_device device;
  file->is_producer_ = true;
  file->header().id = std::uniform_int_distribution<std::uint64_t>()(device);
  file->header().magic = Header::kMagic;
  return file;
}

std::unique_ptr<BatchFile> BatchFile::open(int pid, int descriptor, std::uint64_t id) {
  std::optional<MemoryFile> opened = MemoryFile::open(pid, descriptor, kBatchesName);
  if (!opened || ::lseek(opened->descriptor().number(), 0, SEEK_END) != kBlockSpace.end())
    return nullptr;
  auto file = std::make_unique<BatchFile>(std::move(*opened));
  if (file->header().magic != Header::kMagic || file->header().id != id) return nullptr;
  file->join();
  return file;
}

// Only the holder of a member's lock changes that bit of the header.
void BatchFile::join() {
  remove_dead_members();
  for (unsigned number = 0; number < kNumberedMembers; ++number) {
    if (!file_.lock(lock_of_member(number))) continue;
    const auto bit = static_cast<std::uint16_t>(1U << number);
    if ((header().members.fetch_or(bit) & bit) == 0) {
      member_bit_ = bit;
      return;
    }
    file_.unlock(lock_of_member(number));  // It has died just now.
  }
}

Slot& BatchFile::slot(std::uint32_t index) {
  const auto offset_of = [](std::uint32_t of) { return kSlotSpace.begin + of * sizeof(Slot); };
  std::unique_ptr<Mapping>& mapping = slots_.at(index / kSlotsMappedAtOnce);
  if (!mapping) {
    const Range part{offset_of(index - index % kSlotsMappedAtOnce),
                     kSlotsMappedAtOnce * sizeof(Slot)};
    mapping = std::make_unique<Mapping>(file_, part);
  }
  return *static_cast<Slot*>(mapping->at(offset_of(index)));
}

bool BatchFile::add_self(Users& users) const {
  users.members |= member_bit_;
  if (member_bit_ != 0) return true;
  ++users.others;
  return users.others != 0;
}

template <typename Remove>
void BatchFile::remove_user(std::uint32_t index, const Remove& remove) {
  Slot& changed = slot(index);
  const std::optional<Users> left = changed.update(remove);
  if (!left) return;
  if (!left->any()) {
    std::uint32_t top = header().returned;
    do {
      changed.next_returned = top;
    } while (!header().returned.compare_exchange_weak(top, index));
  }
  ++header().drops;
}

void BatchFile::remove_self(std::uint32_t index) {
  remove_user(index, [&](Users& users) {
    if (is_producer_) {
      users.kept = 0;
    } else if (member_bit_ != 0) {
      users.members ^= member_bit_;
    } else {
      --users.others;
    }
    return true;
  });
}

void BatchFile::remove_dead_members() {
  for (unsigned number = 0; number < kNumberedMembers; ++number) {
    const auto bit = static_cast<std::uint16_t>(1U << number);
    if (bit == member_bit_ || (header().members & bit) == 0) continue;
    const std::uint32_t last = header().last_slot;
    for (std::uint32_t index = 0; index <= last; index += kSlotsMappedAtOnce) slot(index);
    if (!file_.lock(lock_of_member(number))) continue;
    // A slot past `last` would have had to be received since then.
    const bool complete = header().last_slot == last;
    for (std::uint32_t index = 1; index <= last; ++index) {
      remove_user(index, [&](Users& users) {
        if ((users.members & bit) == 0) return false;
        users.members ^= bit;
        return true;
      });
    }
    if (complete) header().members &= ~std::uint32_t{bit};
    file_.unlock(lock_of_member(number));
  }
}

std::shared_ptr<Mapping> BatchFile::map(const Slot& slot) {
  const Range block = slot.block;
  for (const std::shared_ptr<Mapping>& mapping : mappings_) {
    if (mapping->part().overlap(block) == block) return mapping;
  }
  if (mappings_.size() >= kMostIdleMappings) {
    std::erase_if(mappings_, [](const auto& mapping) { return mapping.use_count() == 1; });
  }
  return mappings_.emplace_back(std::make_shared<Mapping>(file_, slot.reservation));
}

bool BatchFile::tidy(Time now) {
  if (!drops_at_sweep_ && file_.is_locked(kLifeLock)) return true;
  remove_dead_members();
  if (drops_at_sweep_ == header().drops) return false;
  if (now < next_sweep_ || !descriptor().is_open()) return true;
  const std::uint64_t drops = header().drops;
  sweep();
  drops_at_sweep_ = drops;
  next_sweep_ = now + kSweepPause * (std::chrono::steady_clock::now() - now);
  return false;
}

// No block can begin now, and none that has lost its users can gain one. So several processes may
// sweep at once. The producer's tickets are void, as they would be for a descriptor.
void BatchFile::sweep() {
  std::vector<Range> live;
  for (std::uint32_t index = 1; index <= header().last_slot; ++index) {
    const std::optional<Users> left = slot(index).update([](Users& users) {
      users.kept = 0;
      users.sent = 0;
      return true;
    });
    if (left && left->any()) live.push_back(slot(index).block);
  }
  std::ranges::sort(live, {}, &Range::begin);

  std::size_t gap = kBlockSpace.begin;
  for (const Range block : live) {
    file_.discard(Range::between(gap, block.begin).inner(base_page()));
    gap = block.end();
  }
  file_.discard(Range::between(gap, kBlockSpace.end()).inner(base_page()));

  // A job that keeps a batch from every epoch would otherwise run out of addresses.
  for (const std::shared_ptr<Mapping>& mapping : mappings_) {
    const Range part = mapping->part();
    const auto after = std::ranges::lower_bound(live, part.end(), {}, &Range::begin);
    mapping->shrink(after == live.begin() ? 0 : excess(std::prev(after)->end(), part.begin));
  }
}

}  // namespace lowtide::batch
