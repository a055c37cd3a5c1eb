// The one thread that maintains every pool of the process.
#pragma once

#include "pool/schedule.hpp"

namespace lowtide::background {

Scheduler& scheduler();
/// As Scheduler::wake, for callers with no pool.
void wake();

/// Call it as a device's pool is made, so that at exit the thread stops before that driver does.
void on_new_driver();

}  // namespace lowtide::background
