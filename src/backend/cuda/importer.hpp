// Maps other processes' blocks. Each chunk or heap is imported once, for all the blocks in it.
#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "backend/cuda/grants.hpp"
#include "backend/cuda/sharing.hpp"

namespace lowtide::cuda {

/// What one card has imported. Thread-safe. It must outlive its imports.
class Importer {
 public:
  explicit Importer(const Context& context) : context_(context), grants_(context) {}

  /// Opens all imports, present and future, to a peer's work. Throws Error.
  void grant_to(int peer, Grants::Need need);
  [[nodiscard]] bool may_use(int card) const { return grants_.may_use(card); }

 private:
  friend class Import;
  struct Mirror;
  struct Mapping;
  using Mappings = std::vector<std::shared_ptr<Mapping>>;

  /// Returns the block, or nothing if a mirror turned out to be outdated. Whatever happens, the
  /// caller must close `mappings`.
  Range open(const Ticket& ticket, Mappings& mappings);
  void open_heap(const IpcHandle& handle, Mappings& mappings);
  void close(Mappings& mappings, bool idle) noexcept;
  void wait_for_work() const noexcept;

  // These need `mutex_`, as does copying or dropping a pointer to a mapping that others can find.

  std::shared_ptr<Mirror> mirror_for(const Ticket& ticket, const Part& part);
  /// Null if the mirror has another chunk in the way.
  std::shared_ptr<Mapping> open_chunk(const std::shared_ptr<Mirror>& mirror, const Part& part,
                                      int descriptor);

  const Context context_;
  const Driver& api_ = context_.api();
  Grants grants_;

  /// Never held while waiting for an exporter, nor in a call that may wait for a card, whose work
  /// may be waiting for another thread. It is taken with no ranked lock held, so it needs no rank.
  std::mutex mutex_;
  std::uint64_t closes_ = 0;
  std::vector<std::weak_ptr<Mirror>> mirrors_;
  std::map<IpcHandle, std::weak_ptr<Mapping>> heaps_;
};

/// Another process's block, mapped into this one.
class Import {
 public:
  /// Throws Error.
  Import(Importer& importer, const Ticket& ticket);
  /// Waits for the work of the card and its peers, unless the block is idle and its memory stays.
  ~Import() { importer_.close(mappings_, idle_); }

  Import(const Import&) = delete;
  Import& operator=(const Import&) = delete;

  [[nodiscard]] Range block() const { return block_; }
  /// No work uses the block any more.
  void mark_idle() { idle_ = true; }

 private:
  Importer& importer_;
  Importer::Mappings mappings_;
  Range block_;
  bool idle_ = false;
};

}  // namespace lowtide::cuda
