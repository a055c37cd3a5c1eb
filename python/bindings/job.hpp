#pragma once

#include <nanobind/nanobind.h>

namespace lowtide::python {

void bind_job(nanobind::module_& module);

}  // namespace lowtide::python
