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

/// The heap, or one of the chunks, under an exported block. All addresses are the exporter's.
struct Part {
  Range block;
  Range memory;  ///< Of a heap, only the beginning is known.
  IpcHandle heap{};

  Range span;                        ///< Of all of the block's chunks.
  std::uint64_t serial = 0;          ///< No other chunk of the card has had it.
  std::size_t reservation_size = 0;  ///< The chunks of one arena lie within so many addresses.

  [[nodiscard]] bool is_heap() const { return span.empty(); }
};

/// Asks the exporter, and passes each part to `take`, in order. A chunk comes with a descriptor,
/// which is closed afterwards. Throws Error.
void redeem(const Ticket& ticket, const std::function<void(const Part&, int)>& take);

}  // namespace lowtide::cuda
