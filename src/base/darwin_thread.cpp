#include "lowtide/thread.hpp"

namespace lowtide {

// macOS gives no huge page unasked.
void trim_stack() noexcept {}

}  // namespace lowtide
