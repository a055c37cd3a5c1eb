// Maps other processes' blocks. Each chunk or heap is imported once, for all the blocks in it.
#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "backend/cuda/sharing.hpp"

namespace lowtide::cuda {

/// What one card has imported. Thread-safe. It must outlive its imports.
class Importer {
 public:
  explicit Importer(const Context& context)
      : context_(context), grants_{{{.ordinal = context.ordinal()}}} {}

  /// Opens all imports, present and future, to a peer's work. Throws Error.
  void grant_to(int peer);

 private:
  friend class Import;
  struct Mirror;
  struct Mapping;
  using Mappings = std::vector<std::shared_ptr<Mapping>>;

  /// Returns the block, or nothing if a mirror turned out to be outdated.
  Range open(const Ticket& ticket, Mappings& kept);
  void close(Mappings& mappings, bool idle) noexcept;

  // These need `mutex_`, as does the end of a mirror or a mapping.

  std::shared_ptr<Mapping> open_heap(const IpcHandle& handle);
  std::shared_ptr<Mirror> mirror_for(const Ticket& ticket, const Part& part);
  /// Null if the mirror has another chunk in the way.
  std::shared_ptr<Mapping> open_chunk(const std::shared_ptr<Mirror>& mirror, const Part& part,
                                      int descriptor);
  void wait_for_work() const noexcept;

  const Context context_;
  const Driver& api_ = context_.api();

  /// It is held during driver calls and taken with no other lock held, so it needs no rank.
  std::mutex mutex_;
  std::vector<Grant> grants_;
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
