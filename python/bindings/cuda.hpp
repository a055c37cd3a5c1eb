#pragma once

#include <nanobind/nanobind.h>

namespace lowtide::python {

/// Defaults for CUDA pools, and as much of lowtide/cuda.h as the adapters need from Python.
void bind_cuda(nanobind::module_& module);

}  // namespace lowtide::python
