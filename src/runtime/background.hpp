// The one thread that maintains every pool of the process.
#pragma once

#include "pool/schedule.hpp"

namespace lowtide::background {

Scheduler& scheduler();
/// As Scheduler::wake, for callers with no pool.
void wake();

/// Has the thread stop at exit before all that is loaded now does, such as a device's driver.
void stop_at_exit();

}  // namespace lowtide::background
