// The batches that this process holds. lowtide/batches.h describes the functions.
#pragma once

#include <memory>

#include "base/fork.hpp"
#include "batch/linux_batch_file.hpp"

namespace lowtide::batch {

/// A process has one for each block, however often it receives it.
struct Hold {
  BatchFile* file;
  std::uint32_t slot;
  void* data;
  std::size_t size;
  std::shared_ptr<Mapping> mapping;  ///< Null for the producer's own.
  std::size_t uses = 1;
  /// The forks whose children inherited it. Its end is known once the last use is dropped.
  Range forks;
  bool forwarded = false;  ///< This process has sent it on.
  /// A child leaves a hold to its parent, which keeps it for as long as the child lives.
  ForkStamp stamp;
};

struct Ticket {
  std::uint64_t file;
  std::int32_t pid;
  std::int32_t descriptor;
  std::uint32_t slot;
  std::uint16_t generation;
  std::uint16_t forwarded;
};

void prepare();
Hold& allocate(std::size_t size);
void note_wait(std::chrono::duration<double> waited);
void drop(Hold& hold) noexcept;
Ticket send(Hold& hold);
Hold& receive(const Ticket& ticket);

}  // namespace lowtide::batch
