#pragma once

#include <memory>

#include "backend/backend.hpp"
#include "backend/cuda/all_work.hpp"
#include "backend/cuda/cuda_pages.hpp"
#include "backend/cuda/event_stream.hpp"
#include "backend/cuda/importer.hpp"

namespace lowtide::cuda {

inline constexpr const char* kKind = "cuda";
inline constexpr const char* kPinnedName = "pinned";

/// One card's memory: virtual if that is wanted and there, and otherwise in plain allocations.
class CudaBackend final : public Backend, private HeapDriver {
 public:
  explicit CudaBackend(const Context& context, bool virtual_memory = true);

  [[nodiscard]] DeviceTraits traits() const override;
  /// Throws Error if the device is lost, which is how a refused request learns the true cause.
  Budget budget() override;
  CudaPages* pages() override { return pages_.get(); }
  HeapDriver* heaps() override { return this; }
  [[nodiscard]] std::uint64_t system_calls() const override;
  Stream* all_work() override { return &all_work_; }

  /// Lets the work of `peer` use this memory. Needs no pool's lock. Throws InvalidArgument or
  /// Error.
  void open_to(const Context& peer);
  /// Lets any peer use virtual memory as it could a plain allocation: once it has enabled peer
  /// access by itself. It creates no context, and leaves out a peer that refuses.
  void grant_to_all_peers();

  Importer& importer() { return importer_; }

 private:
  [[nodiscard]] HeapTraits heap_traits() const override;
  std::optional<Heap> create(std::size_t size) override;
  void destroy(const Heap& heap) noexcept override;
  void grant_to(int peer, Grants::Need need);

  const Context context_;
  const Driver& api_ = context_.api();
  bool integrated_;
  std::unique_ptr<CudaPages> pages_;
  Importer importer_{context_};
  /// The importer hears of every peer first, whether the pool is on pages or on heaps.
  AllWork all_work_{context_, [this](int card) { return importer_.may_use(card); }};
  std::atomic<std::uint64_t> heap_calls_ = 0;
};

/// Page-locked host memory that every device can use.
class PinnedBackend final : public Backend, private HeapDriver {
 public:
  /// It is part of the memory of `host`, and shares its budget.
  PinnedBackend(const Context& context, std::unique_ptr<Backend> host)
      : context_(context), host_(std::move(host)) {}

  [[nodiscard]] DeviceTraits traits() const override;
  Budget budget() override { return host_->budget(); }
  HeapDriver* heaps() override { return this; }
  [[nodiscard]] std::uint64_t system_calls() const override { return calls_; }
  /// Freeing waits for every card by itself, with no deadline; this shows when not to try.
  Stream* all_work() override { return &all_work_; }

 private:
  [[nodiscard]] HeapTraits heap_traits() const override;
  std::optional<Heap> create(std::size_t size) override;
  void destroy(const Heap& heap) noexcept override;

  const Context context_;
  const Driver& api_ = context_.api();
  std::unique_ptr<Backend> host_;
  AllWork all_work_{context_, [](int /*card*/) { return true; }};
  std::atomic<std::uint64_t> calls_ = 0;
};

}  // namespace lowtide::cuda
