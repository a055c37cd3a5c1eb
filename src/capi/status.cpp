#include "capi/status.hpp"

#include <array>
#include <cstdio>

#include "base/text.hpp"

namespace lowtide::capi {
namespace {

// A plain array: it needs no memory when there is none, and still works as its thread ends.
thread_local std::array<char, 2048> last_error;

}  // namespace

lowtide_status report(lowtide_status status, const char* message) noexcept {
  std::snprintf(last_error.data(), last_error.size(), "%s", message);
  return status;
}

lowtide_status status_of_exception() noexcept {
  try {
    throw;
  } catch (const OutOfMemory& error) {
    return report(LOWTIDE_OUT_OF_MEMORY, error.what());
  } catch (const std::bad_alloc&) {
    return report(LOWTIDE_OUT_OF_MEMORY,
                  "lowtide: the process is out of memory. The pool's own records cannot grow.");
  } catch (const ForeignPointer& error) {
    return report(LOWTIDE_FOREIGN_POINTER, error.what());
  } catch (const InvalidPointer& error) {
    return report(LOWTIDE_INVALID_POINTER, error.what());
  } catch (const InvalidArgument& error) {
    return report(LOWTIDE_INVALID_ARGUMENT, error.what());
  } catch (const std::exception& error) {
    return report(LOWTIDE_SYSTEM_ERROR, error.what());
  } catch (...) {
    return report(LOWTIDE_SYSTEM_ERROR, "an unknown exception");
  }
}

void reject_null(const char* name) { throw InvalidArgument(concat("'", name, "' is null")); }

Settings to_settings(const lowtide_setting* settings, std::size_t count) {
  Settings converted;
  if (count == 0) return converted;
  for (const auto& [name, value] : std::span(&required(settings, "settings"), count)) {
    converted.push_back({&required(name, "name"), &required(value, "value")});
  }
  return converted;
}

}  // namespace lowtide::capi

const char* lowtide_last_error() { return lowtide::capi::last_error.data(); }
