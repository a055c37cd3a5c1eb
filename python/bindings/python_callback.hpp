#pragma once

#include <nanobind/nanobind.h>

#include <atomic>
#include <cstdint>
#include <memory>

#include "lowtide/events.hpp"

namespace lowtide::python {

/// Carries a pool's callback into Python, from any thread, without ever deadlocking.
///
/// PyTorch allocates without the GIL, perhaps while holding a lock that the GIL's owner is waiting
/// for. So such a thread never asks for the GIL. It starts a helper that does, and waits for that
/// helper a bounded time.
///
/// It owns no Python object, so that any thread may destroy it: it calls the one dispatcher
/// with its token and the size of the request.
class PythonCallback {
 public:
  static void set_dispatcher(nanobind::callable dispatcher);
  /// Python is about to shut down, after which no thread may enter it.
  static void close();

  explicit PythonCallback(std::uint64_t token) : token_(token) {}

  void operator()(const Notice& notice) const;
  /// Starts the helper, unless it is under way, and does not wait. The size is 0.
  void post() const;

 private:
  /// The one helper that may be under way. No mutex guards it, as a fork could leave that held.
  struct Helper {
    std::atomic<int> process = 0;  ///< Whose helper it is, or 0 for none.
    std::atomic<bool> in_python = false;
    std::atomic<std::uint64_t> finished = 0;
  };

  void start_helper(std::size_t size) const;

  std::uint64_t token_;
  std::shared_ptr<Helper> helper_ = std::make_shared<Helper>();
};

}  // namespace lowtide::python
