// Exports blocks to other processes. Virtual memory travels as file descriptors, which only a
// socket can carry without the right to trace the exporter; so a ticket names a socket to ask.
#pragma once

#include <array>
#include <functional>
#include <vector>

#include "backend/cuda/cuda_pages.hpp"

namespace lowtide::cuda {

struct Ticket {
  std::uint64_t socket;                 ///< Anyone on the machine can see this name,
  std::array<std::uint64_t, 2> secret;  ///< so an importer must know this as well.
  Address block;
};

/// Where a live block's memory is.
struct Export {
  Context context;
  Range block;
  Address heap = 0;  ///< Unless it is in these:
  const CudaPages* pages = nullptr;
  std::vector<Range> chunks;
};

/// Serves tickets from a thread of its own, for the life of the process.
class Exporter {
 public:
  /// Call once. `find` throws unless the address is a live block. This throws Error.
  static const Exporter& start(std::function<Export(Address)> find);

  [[nodiscard]] Ticket ticket_for(Address block) const { return {own_.socket, own_.secret, block}; }

 private:
  Exporter() = default;

  void serve_forever(int listener) const;
  void serve(int connection) const;

  std::function<Export(Address)> find_;
  Ticket own_{};
};

/// Another process's block, mapped into this one.
class Import {
 public:
  /// Throws Error.
  Import(const Context& context, const Ticket& ticket);
  /// Waits for the device's work.
  ~Import();

  Import(const Import&) = delete;
  Import& operator=(const Import&) = delete;

  [[nodiscard]] Range block() const { return block_; }

 private:
  explicit Import(const Context& context) : context_(context) {}

  void map_chunk(int descriptor, Range at);

  const Context context_;
  const Driver& api_ = context_.api();
  Range block_;
  Address heap_ = 0;
  Range reservation_;
  std::vector<Range> mapped_;
};

}  // namespace lowtide::cuda
