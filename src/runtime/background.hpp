// The one thread that maintains every pool of the process.
#pragma once

#include "pool/schedule.hpp"

namespace lowtide::background {

Scheduler& scheduler();
/// As Scheduler::wake, for callers with no pool.
void wake();

/// Starts the thread, and has it call `visit` before the pools in each round. That returns how soon
/// the next round is due. There is one such function.
void visit_first(Duration (*visit)());

/// Has the thread stop at exit before all that is loaded now does, such as a device's driver.
void stop_at_exit();

}  // namespace lowtide::background
