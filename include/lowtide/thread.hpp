#pragma once

#include "lowtide/export.h"

namespace lowtide {

/// The first call of each thread that lowtide or its bindings start. Before Linux 6.7, a thread
/// that uses 8 KiB of its stack may be given a huge page of 2 MiB for it. This hands that back, and
/// prevents another. On the main thread it does nothing.
LOWTIDE_API void trim_stack() noexcept;

}  // namespace lowtide
