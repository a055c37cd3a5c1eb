#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "backend/backend.hpp"
#include "backend/cuda/event_stream.hpp"
#include "backend/cuda/owned_ranges.hpp"

namespace lowtide::cuda {

/// Physical memory, which can be mapped, unmapped and released only whole.
struct Chunk {
  ChunkHandle handle;
  std::size_t size;
};

/// A device's virtual memory.
class CudaPages final : public PageDriver {
 public:
  /// Null if the device has none.
  static std::unique_ptr<CudaPages> open(const Context& context, std::size_t capacity,
                                         OwnedRanges& owned_ranges);

  [[nodiscard]] PageTraits page_traits() const override { return traits_; }
  Address reserve(std::size_t size) override;
  void unreserve(Range reservation) override;
  bool back(Range pages) override { return back_in_chunks(pages, traits_.page_size); }
  bool back_in_chunks(Range pages, std::size_t chunk) override;
  [[nodiscard]] Range chunk_at(Address address) const override;
  std::size_t release(Range pages) override;
  std::size_t move(Range pages, Address to) override;

  void set_patient(bool patient) { patient_ = patient; }
  [[nodiscard]] std::uint64_t calls() const { return calls_; }

  // These need no pool's lock, and throw Error.

  /// Opens all pages, present and future, to a peer's work.
  void grant_to(int peer);
  /// For sharing them, if the driver can.
  [[nodiscard]] std::vector<Range> chunks_under(Range block) const;
  /// A new descriptor for the chunk that starts at `address`.
  [[nodiscard]] int export_chunk(Address address) const;

 private:
  CudaPages(const Context& context, const ChunkProperties& properties, const PageTraits& traits,
            OwnedRanges& owned_ranges);

  /// Counts a call, and says why the first one failed for any cause but a full card.
  bool succeeded(Result result, const char* call);
  /// Maps all of the chunks side by side and opens them to work, or none.
  bool map(Address at, std::span<const Chunk> chunks);
  void unmap(Address at, std::span<const Chunk> chunks);
  [[nodiscard]] std::vector<Chunk> chunks_in(Range pages) const;
  std::size_t destroy(Range pages);
  bool quiesce();

  const Context context_;
  ChunkProperties properties_;
  PageTraits traits_;
  OwnedRanges& owned_ranges_;
  EventStream all_work_;
  bool patient_ = false;
  std::uint64_t calls_ = 0;
  bool explained_ = false;

  mutable std::mutex mutex_;  // For these two. The pool's lock will do for reading the chunks.
  std::map<Address, Chunk> chunks_;
  std::vector<Grant> grants_;
};

}  // namespace lowtide::cuda
