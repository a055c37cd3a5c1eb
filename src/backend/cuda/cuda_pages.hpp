#pragma once

#include <map>
#include <memory>
#include <shared_mutex>
#include <span>
#include <vector>

#include "backend/backend.hpp"
#include "backend/cuda/driver.hpp"
#include "backend/cuda/grants.hpp"
#include "base/lock.hpp"

namespace lowtide::cuda {

/// Physical memory, which can be mapped, unmapped and released only whole.
struct Chunk {
  ChunkHandle handle;
  std::size_t size;
  std::uint64_t serial;  ///< Unlike a handle, it is never used again.
};

/// A device's virtual memory. Thread-safe, if no two threads work on the same pages.
class CudaPages final : public PageDriver {
 public:
  /// Null if the device has none.
  static std::unique_ptr<CudaPages> open(const Context& context, std::size_t capacity);

  [[nodiscard]] PageTraits page_traits() const override { return traits_; }
  Address reserve(std::size_t size) override;
  void unreserve(Range reservation) override;
  bool back(Range pages) override { return back_in_chunks(pages, traits_.page_size); }
  bool back_in_chunks(Range pages, std::size_t chunk) override;
  [[nodiscard]] Range chunk_at(Address address) const override;
  std::size_t release(Range pages) override;
  std::size_t move(Range pages, Address to) override;

  [[nodiscard]] std::uint64_t calls() const { return calls_; }

  // These need no pool's lock, and throw Error.

  /// Opens all pages, present and future, to a peer's work.
  void grant_to(int peer, Grants::Need need);
  /// For sharing them, if the driver can.
  [[nodiscard]] std::vector<Range> chunks_under(Range block) const;
  /// A new descriptor for the chunk that starts at `address`, and its serial.
  [[nodiscard]] std::pair<int, std::uint64_t> export_chunk(Address address) const;

 private:
  CudaPages(const Context& context, const ChunkProperties& properties, const PageTraits& traits)
      : context_(context), properties_(properties), traits_(traits), grants_(context) {}

  /// Counts a call, and says why the first one failed for any cause but a full card.
  bool succeeded(Result result, const char* call);
  /// Maps all of the chunks side by side and opens them to work, or none.
  bool map(Address at, std::span<const Chunk> chunks);
  void unmap(Address at, std::span<const Chunk> chunks);
  /// The first chunk that starts at or after `address`, or an empty one past all addresses.
  [[nodiscard]] std::pair<Address, Chunk> chunk_from(Address address) const;
  [[nodiscard]] std::vector<Chunk> chunks_in(Range pages) const;
  std::size_t destroy(Range pages);

  const Context context_;
  const Driver& api_ = context_.api();
  ChunkProperties properties_;
  PageTraits traits_;
  std::atomic<std::uint64_t> calls_ = 0;
  std::atomic<std::uint64_t> last_serial_ = 0;
  std::atomic<bool> explained_ = false;

  /// Shared by the calls that map or unmap, and held alone by those that need every chunk to stay
  /// as it is. It is taken with no ranked lock held, so it needs no rank.
  mutable std::shared_mutex mapping_;
  Grants grants_;

  mutable Lock chunks_lock_{Rank::kLeaf};  // Never held during a driver call.
  std::map<Address, Chunk> chunks_ GUARDED_BY(chunks_lock_);
};

}  // namespace lowtide::cuda
