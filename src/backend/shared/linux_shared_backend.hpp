#pragma once

#include <map>
#include <memory>

#include "backend/backend.hpp"
#include "base/descriptor.hpp"

namespace lowtide::shared_memory {

inline constexpr const char* kDeviceName = "shared";

/// Maps a part of a file in memory, at an address that is a multiple of `alignment`. Returns 0 if
/// the system refuses, or the program has closed the file.
Address map_part(const Descriptor& file, Range part, std::size_t alignment);

/// Pages of a file in memory, which other processes can map. They count as the host's.
///
/// Each reservation is a part of the file that no other will ever have. So a process that has
/// mapped one never needs to hear that it has gone.
class SharedBackend final : public Backend, private PageDriver {
 public:
  /// `space` is the part of `file` that it may use. The file must outlive its last `reserve`.
  SharedBackend(const Descriptor& file, Range space, std::unique_ptr<Backend> host)
      : file_(file), space_(space), host_(std::move(host)) {}

  /// Where an address's reservation is in the file, and in this process.
  struct Origin {
    Range part;
    Address mapped_at;
  };
  /// The pool's lock must be held.
  [[nodiscard]] Origin origin_of(Address address) const;

  [[nodiscard]] DeviceTraits traits() const override;
  Budget budget() override { return host_->budget(); }
  PageDriver* pages() override { return this; }
  [[nodiscard]] std::uint64_t system_calls() const override { return calls_; }

 private:
  [[nodiscard]] PageTraits page_traits() const override;
  Address reserve(std::size_t size) override;
  void unreserve(Range reservation) override;
  bool back(Range pages) override;
  std::size_t release(Range pages) override;
  std::size_t move(Range /*pages*/, Address /*to*/) override { return 0; }

  const Descriptor& file_;
  Range space_;
  std::unique_ptr<Backend> host_;
  std::map<Address, Range> parts_;
  std::uint64_t calls_ = 0;
};

}  // namespace lowtide::shared_memory
