// The one seam between the host back end and the operating system.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>

#include "backend/backend.hpp"
#include "base/bytes.hpp"
#include "base/clock.hpp"

namespace lowtide::host {

struct SystemFacts {
  std::size_t base_page;
  std::size_t huge_page;     ///< 0 if the system has none, or they are off.
  std::size_t max_mappings;  ///< For the whole process.
  bool addresses_capped;     ///< Reserved addresses count against a limit (`ulimit -v`).
  bool can_move;
  /// Writable mappings count against a limit (`ulimit -d`, or strict overcommit). The kernel then
  /// refuses to map over a range only after it has unmapped what was there.
  bool writable_capped = false;
  /// How much more could be mapped under either kind of limit.
  std::size_t mapping_room = kUnbounded;
  bool can_free_lazily = false;
  bool has_swap = false;
};

enum class Access : std::uint8_t { kNone, kReadWrite };

enum class Advice : std::uint8_t {
  kHugePages,
  kBasePages,
  /// Breaks up the huge page that the range is a part of, and keeps its contents.
  kSplit,
  kDiscard,  ///< Drop the contents now; the range then reads as zeros.
  /// The system may drop each base page's contents, until it is next written.
  kFreeLazily,
  kWipeOnFork,
  kKeepOnFork,
  kInherit,  ///< Undoes the MADV_DONTFORK that a block's user may have set.
};

/// Ranges are whole base pages. Any call may fail, and then leaves the range mapped. One that
/// drops contents may have got partway.
class System {
 public:
  virtual ~System() = default;

  /// Afresh, in a few microseconds.
  [[nodiscard]] virtual SystemFacts facts() const = 0;
  [[nodiscard]] virtual std::uint64_t calls() const = 0;

  /// Inaccessible addresses, which count against no memory limit. Returns 0 on failure.
  virtual Address reserve(std::size_t size) = 0;
  virtual bool unreserve(Range range) = 0;
  /// Makes reserved addresses readable and writable. Memory arrives as they are touched.
  virtual bool commit(Range range) = 0;
  /// Puts one fresh mapping over the range, dropping its contents, advice and page tables.
  virtual bool replace(Range range, Access access) = 0;
  virtual bool advise(Range range, Advice advice) = 0;
  /// Moves memory that lies in one mapping. `from` stays mapped, and reads as zeros. It may do so
  /// after a failure too.
  virtual bool move(Range from, Address to) = 0;
  /// How many bytes are in memory, or 0 on failure.
  virtual std::size_t resident(Range range) = 0;

  // Optional abilities. They change no contents, are not among the `calls`, and suit any thread.

  /// Gives the range memory now. Returns the processor time that it took, or 0 if it cannot.
  virtual Duration populate(Range /*range*/) { return {}; }
  /// Copies base pages that have kHugePages advice to huge ones, if it can.
  virtual void collapse(Range /*range*/) {}
  /// Whether the calling thread keeps no other from running just now.
  virtual bool has_idle_core() { return false; }

  /// How many bytes have memory or swap of their own, which a page that was only read has not. In
  /// a range that is `shared` with another process, that process's memory counts too.
  virtual std::optional<std::size_t> written(Range /*range*/, bool /*shared*/) { return {}; }
  /// How many bytes are in memory that no other process shares, or 0 if it cannot tell.
  virtual std::size_t owned(Range /*range*/) { return 0; }
  /// All the bytes that the system has dropped after kFreeLazily, in any process.
  virtual std::optional<std::size_t> lazily_freed() { return {}; }
};

/// Reads afresh how full the host is.
using BudgetReader = std::function<Budget()>;

// The build takes these from the linux_ or the darwin_ files.
std::unique_ptr<System> native_system();
BudgetReader native_budget();

}  // namespace lowtide::host
