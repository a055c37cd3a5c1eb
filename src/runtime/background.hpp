// The one thread that maintains every pool of the process.
#pragma once

#include "pool/schedule.hpp"

namespace lowtide::background {

Scheduler& scheduler();
/// As Scheduler::wake, for callers with no pool.
void wake();

/// The work of the layers above the pools.
enum class Duty : std::uint8_t { kBatches, kViewers };

/// Has the thread, once it runs, call `attend` before the pools in each round. That returns how
/// soon the next round is due.
void assign(Duty duty, Duration (*attend)());

/// Has the thread stop at exit before all that is loaded now does, such as a device's driver.
void stop_at_exit();

}  // namespace lowtide::background
