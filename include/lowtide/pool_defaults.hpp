// Settings and callbacks for the shared pools of a kind of device, whether or not they exist yet.
//
// Making a CUDA pool costs a context, so a program says beforehand what it wants of each one. A
// `device` is a kind, such as "cuda", or one of them, such as "cuda:1". All of this is thread-safe.
#pragma once

#include <cstdint>
#include <string_view>

#include "lowtide/events.hpp"
#include "lowtide/export.h"
#include "lowtide/scope.hpp"
#include "lowtide/settings.hpp"

namespace lowtide {

/// As `Pool::configure`. Throws InvalidArgument and changes nothing if a setting is wrong.
LOWTIDE_API void configure_shared(std::string_view device, const Settings& settings);

/// The same, but each pool takes only those of the settings that nobody has set for it.
LOWTIDE_API void suggest_shared(std::string_view device, const Settings& settings);

/// As `Pool::subscribe`: it keeps a callback subscribed to each of the pools.
class LOWTIDE_API SharedSubscription {
 public:
  SharedSubscription(std::string_view device, Event event, Callback callback);
  ~SharedSubscription() { reset(); }

  SharedSubscription(const SharedSubscription&) = delete;
  SharedSubscription& operator=(const SharedSubscription&) = delete;

  void reset() noexcept;

 private:
  std::uint64_t id_;
};

/// Calls `visit` with each shared CUDA or pinned pool: now, or before the pool's first block. No
/// call comes after the destructor has returned.
class LOWTIDE_API SharedVisitor {
 public:
  explicit SharedVisitor(std::function<void(Pool&)> visit);
  ~SharedVisitor();

  SharedVisitor(const SharedVisitor&) = delete;
  SharedVisitor& operator=(const SharedVisitor&) = delete;

 private:
  std::function<void(Pool&)> visit_;
};

/// The figures of a scope that opened as the pool was made, so no reset has touched its peaks.
/// Throws InvalidArgument unless it is a shared CUDA or pinned pool.
LOWTIDE_API ScopeFigures figures_since_start(const Pool& pool);

}  // namespace lowtide
