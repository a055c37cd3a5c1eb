#pragma once

#include <string>

#include "lowtide/error.hpp"
#include "lowtide/lowtide.h"

namespace lowtide {

/// How an allocation or a free ended. A refusal and a foreign pointer are everyday answers to some
/// callers, so the core returns them. It throws only for a bad argument or a failing driver.
struct [[nodiscard]] Status {
  lowtide_status code = LOWTIDE_OK;
  std::string message;

  [[nodiscard]] bool ok() const { return code == LOWTIDE_OK; }

  void throw_if_failed() const {
    if (ok()) return;
    if (code == LOWTIDE_OUT_OF_MEMORY) throw OutOfMemory(message);
    if (code == LOWTIDE_FOREIGN_POINTER) throw ForeignPointer(message);
    throw InvalidPointer(message);
  }
};

}  // namespace lowtide
