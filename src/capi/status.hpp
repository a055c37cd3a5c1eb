// The crossing from C: handles become objects, and exceptions become statuses.
#pragma once

#include <type_traits>

#include "lowtide/lowtide.h"
#include "lowtide/pool.hpp"
#include "pool/status.hpp"

namespace lowtide::capi {

/// Keeps the message for lowtide_last_error, and returns `status`.
lowtide_status report(lowtide_status status, const char* message) noexcept;
/// The same for the exception that is being handled.
lowtide_status status_of_exception() noexcept;

[[noreturn]] void reject_null(const char* name);

/// `call` returns nothing, or a Status.
template <typename Call>
[[gnu::always_inline]] inline lowtide_status guarded(const Call& call) noexcept {
  try {
    if constexpr (std::is_void_v<decltype(call())>) {
      call();
      return LOWTIDE_OK;
    } else {
      const Status status = call();
      return status.ok() ? LOWTIDE_OK : report(status.code, status.message.c_str());
    }
  } catch (...) {
    return status_of_exception();
  }
}

template <typename T>
T& required(T* pointer, const char* name) {
  if (pointer == nullptr) [[unlikely]] {
    reject_null(name);
  }
  return *pointer;
}

inline Pool& unwrap(lowtide_pool* pool) { return required(reinterpret_cast<Pool*>(pool), "pool"); }
inline lowtide_pool* wrap(Pool& pool) { return reinterpret_cast<lowtide_pool*>(&pool); }

Settings to_settings(const lowtide_setting* settings, std::size_t count);

}  // namespace lowtide::capi
