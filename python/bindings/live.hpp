#pragma once

#include <nanobind/nanobind.h>

namespace lowtide::python {

void bind_live(nanobind::module_& module);

}  // namespace lowtide::python
