#pragma once

#include <cstring>

#include "job/peer.hpp"
#include "lowtide/lowtide.hpp"
#include "support/sim_pool.hpp"

namespace lowtide::test {

/// The test process as the root of a job, with real memory.
struct Job : testing::Test {
  ~Job() override { pool.configure({{"budget", "none"}}); }

  /// Sets a budget that leaves this much room.
  void allow(std::size_t room) {
    budget = account().parts.budgeted() + room;
    pool.configure(
        {{"budget", std::to_string(budget)}, {"idle_release", "off"}, {"low_watermark", "off"}});
  }

  Buffer written(std::size_t size) {
    Buffer buffer(pool, size);
    std::memset(buffer.data(), 1, size);
    return buffer;
  }

  /// A peer that holds this much, and frees it in its next step.
  Peer holder(std::size_t size) {
    return Peer([&](const Peer::Pause& pause) {
      const Buffer held = written(size);
      pause();
    });
  }

  Pool pool;
  std::size_t budget = 0;
};

}  // namespace lowtide::test
