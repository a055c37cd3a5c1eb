#pragma once

#include <nanobind/nanobind.h>

namespace lowtide::python {

/// Binds what stages and reports measure with. Call it once `Pool` is bound.
void bind_stages(nanobind::module_& module);

}  // namespace lowtide::python
