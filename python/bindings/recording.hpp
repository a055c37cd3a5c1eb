// The one recording of a Python process. The GIL guards it.
#pragma once

#include <nanobind/nanobind.h>

#include <cstdint>
#include <string>

namespace lowtide::python {

/// A stage's name. What UTF-8 cannot hold becomes a question mark.
std::string utf8_of(nanobind::handle name);

/// Marks a stage in the recording that is running as it begins, if one is.
class RecordedStage {
 public:
  explicit RecordedStage(nanobind::handle name);
  void end() const;

 private:
  std::uint64_t recording_ = 0;
  std::uint64_t stage_ = 0;
};

void bind_recording(nanobind::module_& module);

}  // namespace lowtide::python
