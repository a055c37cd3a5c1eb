// Takes a process into its job and its trace, where there may be no Python to do so.
#pragma once

#include "lowtide/pool.hpp"

namespace lowtide::preload {

/// Does, as the program starts, what `malloc` cannot: it registers exit handlers, and reads the
/// environment before the program can clear it. Python `traces` its own process, with its stages.
void prepare_to_join(bool traces);

/// Precedes each request of `malloc`. It acts once in a process, and once more in each fork.
void join_job_once(Pool& host);

}  // namespace lowtide::preload
