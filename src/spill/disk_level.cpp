// Direct I/O moves whole sectors, to and from aligned addresses. So a copy keeps the offset that
// its bytes had within a sector, and is read back to the same offset in a slightly larger block.
// Its two ends pass through sectors of its own, and nothing outside the bytes is ever touched.
#include "spill/disk_level.hpp"

#include <array>
#include <cstring>

#include "base/text.hpp"
#include "job/checked.hpp"

namespace lowtide::spill {
namespace {

constexpr std::size_t kSector = File::kSector;

/// Some bytes as whole sectors: one for each end, and those between.
class Sectors {
 public:
  explicit Sectors(Range bytes)
      : middle_(Range::between(round_down(bytes.begin, kSector) + kSector,
                               round_down(bytes.end() - 1, kSector))),
        head_(Range::between(bytes.begin, middle_.begin)),
        tail_(Range::between(middle_.end(), bytes.end())) {}

  [[nodiscard]] std::size_t size() const { return middle_.size + 2 * kSector; }

  void gather_ends() {
    std::memcpy(ends_[0].data(), to_pointer(head_.begin), head_.size);
    std::memcpy(ends_[1].data(), to_pointer(tail_.begin), tail_.size);
  }
  void scatter_ends() const {
    std::memcpy(to_pointer(head_.begin), ends_[0].data(), head_.size);
    std::memcpy(to_pointer(tail_.begin), ends_[1].data(), tail_.size);
  }

  /// Kernels before 5.18 may drop a page that the pool had offered to them, unless the processor
  /// has written it since: a transfer alone does not count.
  void claim_pages() const {
    for (Address page = middle_.begin; page < middle_.end(); page += kSector) {
      *static_cast<volatile char*>(to_pointer(page)) = 0;
    }
  }

  /// Of the first words of each sector. That shows any which the disk has lost or misplaced, and
  /// takes a sixtieth of the time of reading all.
  [[nodiscard]] std::uint64_t checksum() const {
    std::uint64_t sum = job::kHashSeed;
    const auto add = [&](const void* sector) {
      std::array<std::uint64_t, 8> words{};
      std::memcpy(words.data(), sector, sizeof words);
      for (const std::uint64_t word : words) sum = job::mix(sum, word ^ (word >> 32));
    };
    for (const Sector& end : ends_) add(end.data());
    for (Address page = middle_.begin; page < middle_.end(); page += kSector) add(to_pointer(page));
    return sum;
  }

  /// Calls `transfer` with the buffers and the offset of each chunk, until it returns false.
  template <typename Transfer>
  bool each_chunk(std::size_t chunk_size, const Transfer& transfer) {
    for (std::size_t done = 0; done < middle_.size; done += chunk_size) {
      const std::size_t size = std::min(chunk_size, middle_.size - done);
      const std::array<iovec, 3> buffers{{{ends_[0].data(), kSector},
                                          {to_pointer(middle_.begin + done), size},
                                          {ends_[1].data(), kSector}}};
      std::span<const iovec> wanted = buffers;
      if (done > 0) wanted = wanted.subspan(1);
      if (done + size < middle_.size) wanted = wanted.first(wanted.size() - 1);
      if (!transfer(wanted, done == 0 ? 0 : kSector + done)) return false;
    }
    return true;
  }

 private:
  using Sector = std::array<std::byte, kSector>;

  alignas(kSector) std::array<Sector, 2> ends_{};
  const Range middle_;
  const Range head_;
  const Range tail_;
};

class DiskCopy final : public Copy {
 public:
  DiskCopy(std::shared_ptr<File> file, Range bytes, const Sectors& sectors)
      : file_(std::move(file)),
        former_(bytes),
        checksum_(sectors.checksum()),
        offset_(file_->take(sectors.size())) {}
  ~DiskCopy() override {
    if (!inherited()) file_->give_back(offset_);
  }

  DiskCopy(const DiskCopy&) = delete;
  DiskCopy& operator=(const DiskCopy&) = delete;

  bool write(Sectors& sectors, const std::atomic<bool>& cancelled) {
    return sectors.each_chunk(file_->chunk_size(), [&](auto buffers, std::size_t offset) {
      if (cancelled) return false;
      file_->write(buffers, offset_ + offset);
      return true;
    });
  }

  [[nodiscard]] std::size_t block_size() const override { return former_.size + kSector; }

  Address read(Address block) override try {
    const Address data = block + (former_.begin - block) % kSector;
    Sectors sectors({data, former_.size});
    sectors.claim_pages();
    sectors.each_chunk(file_->chunk_size(), [&](auto buffers, std::size_t offset) {
      file_->read(buffers, offset_ + offset);
      return true;
    });
    if (sectors.checksum() != checksum_) throw std::runtime_error("its bytes have changed");
    sectors.scatter_ends();
    return data;
  } catch (const std::runtime_error& error) {
    throw std::runtime_error(concat("cannot read a spilled tensor back from the disk of ",
                                    file_->folder(), ": ", error.what()));
  }

 private:
  const std::shared_ptr<File> file_;
  const Range former_;
  const std::uint64_t checksum_;
  const std::size_t offset_;
};

}  // namespace

std::shared_ptr<File> DiskLevel::file() {
  const std::scoped_lock guard(mutex_);
  if (file_ == nullptr) file_ = std::make_shared<File>(folder_());
  return file_;
}

std::unique_ptr<Copy> DiskLevel::write(Range bytes, StreamHandle /*stream*/,
                                       const std::atomic<bool>& cancelled) {
  assert(bytes.size > 3 * kSector);
  Sectors sectors(bytes);
  sectors.gather_ends();
  auto copy = std::make_unique<DiskCopy>(file(), bytes, sectors);
  return copy->write(sectors, cancelled) ? std::move(copy) : nullptr;
}

void DiskLevel::trim() noexcept {
  const std::scoped_lock guard(mutex_);
  if (file_ != nullptr) file_->trim();
}

// The child's descriptor would keep the parent's file on the disk.
void DiskLevel::reset_in_child() noexcept {
  if (file_ != nullptr) file_->close();
  file_.reset();
}

}  // namespace lowtide::spill
