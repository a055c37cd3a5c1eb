#include "python_callback.hpp"

#include <dlfcn.h>
#include <pthread.h>
#include <unistd.h>

#include <chrono>
#include <cstdlib>
#include <thread>
#include <utility>

#include "lowtide/thread.hpp"

namespace nb = nanobind;

namespace lowtide::python {
namespace {

using namespace std::chrono_literals;
using ThreadId = decltype(PyThread_get_thread_ident());

/// A GIL that is not free by now is probably waiting for the very thread that needs it.
constexpr auto kWaitForGil = 2s;
/// Enough for a collection of a very large heap.
constexpr auto kWaitForCallback = 10s;
constexpr auto kNap = 100us;

PyObject* the_dispatcher = nullptr;             // Never released.
PyInterpreterState* the_interpreter = nullptr;  // The dispatcher's.
std::atomic<bool> closed = false;
thread_local bool is_helper = false;

// Every Python has these two, but its stable ABI has neither. They are found by name, ahead of any
// allocation.
PyThreadState* (*running_thread_state)() = nullptr;
void (*delete_own_thread_state)() = nullptr;

void find_thread_functions() {
  void* running = dlsym(RTLD_DEFAULT, "PyThreadState_GetUnchecked");
  if (running == nullptr) running = dlsym(RTLD_DEFAULT, "_PyThreadState_UncheckedGet");  // To 3.12.
  void* delete_own = dlsym(RTLD_DEFAULT, "PyThreadState_DeleteCurrent");
  if (running == nullptr || delete_own == nullptr) {
    throw nb::import_error("lowtide cannot call back into this version of Python. Upgrade lowtide");
  }
  running_thread_state = reinterpret_cast<decltype(running_thread_state)>(running);
  delete_own_thread_state = reinterpret_cast<decltype(delete_own_thread_state)>(delete_own);
}

/// Python ends a thread that it finds at shutdown by unwinding it; see ReleasedGil.
void park_if_closed() {
  while (closed) pause();
}

/// PyGILState_Check says yes to every thread, for good, once a sub-interpreter has been made.
bool holds_gil() {
  PyThreadState* running = running_thread_state();
  // From 3.12 a sub-interpreter may have a GIL of its own.
  return running != nullptr && running == PyGILState_GetThisThreadState() &&
         PyThreadState_GetInterpreter(running) == the_interpreter;
}

// Making a thread's state takes a lock of Python's without the GIL. Before 3.12, the child of a
// fork that finds it taken hangs. So a fork waits for a helper that is doing that, and helpers for
// forks.
std::atomic<int> entering = 0;
std::atomic<int> forking = 0;

void keep_forks_from_entries() {
  const auto before = [] {
    ++forking;
    // Under tracemalloc, the helper may be waiting for the GIL that this thread holds.
    for (auto left = 100ms + 0us; entering > 0 && left > 0us; left -= kNap) {
      std::this_thread::sleep_for(kNap);
    }
  };
  pthread_atfork(before, [] { --forking; }, [] { forking = entering = 0; });
}

/// For a new thread. Returns with the GIL.
void enter_python() {
  for (++entering; forking > 0; ++entering) {
    --entering;
    std::this_thread::sleep_for(kNap);
  }
  PyThreadState* state = PyThreadState_New(the_interpreter);
  --entering;
  if (state == nullptr) throw std::bad_alloc();
  PyEval_RestoreThread(state);
}

void leave_python() {
  PyThreadState_Clear(PyThreadState_Get());
  delete_own_thread_state();
}

/// No exception can pass through the allocator, so Python is told to raise this one as soon as
/// `thread` runs again. It takes only a class for that, which here gives the original instance.
void raise_on(ThreadId thread, nb::handle error) try {
  nb::dict members;
  members["__new__"] =
      nb::cpp_function([kept = nb::borrow(error)](const nb::args&) { return kept; });
  const nb::handle type = error.type();
  const nb::object carrier = type.type()(type.attr("__name__"), nb::make_tuple(type), members);
  const auto main =
      nb::cast<ThreadId>(nb::module_::import_("threading").attr("main_thread")().attr("ident"));
  // One of a framework's own threads may be unknown to Python.
  if (PyThreadState_SetAsyncExc(thread, carrier.ptr()) == 0) {
    PyThreadState_SetAsyncExc(main, carrier.ptr());
  }
} catch (nb::python_error& failure) {
  failure.discard_as_unraisable("a lowtide pressure callback");
}

/// Needs the GIL.
void dispatch(std::uint64_t token, std::size_t size, ThreadId requester) {
  const nb::error_scope pending_error;
  try {
    nb::handle{the_dispatcher}(token, size);
  } catch (nb::python_error& error) {
    if (error.matches(PyExc_Exception)) {
      error.discard_as_unraisable("a lowtide pressure callback");
    } else {
      raise_on(requester, error.value());  // SystemExit and KeyboardInterrupt.
    }
  } catch (...) {
    park_if_closed();
    throw;
  }
}

}  // namespace

void PythonCallback::set_dispatcher(nb::callable dispatcher) {
  find_thread_functions();
  the_dispatcher = dispatcher.release().ptr();
  the_interpreter = PyInterpreterState_Get();
  if (PY_VERSION_HEX < 0x030C0000) keep_forks_from_entries();
}

void PythonCallback::close() { closed = true; }

void PythonCallback::operator()(const Notice& notice) const {
  if (closed || is_helper) return;
  if (holds_gil()) {
    dispatch(token_, notice.size, PyThread_get_thread_ident());
    return;
  }

  const std::uint64_t finished = helper_->finished;
  if (const int process = getpid(); helper_->process.exchange(process) != process) {
    start_helper(notice.size);
  }
  const auto start = std::chrono::steady_clock::now();
  while (helper_->finished == finished && helper_->process != 0) {
    const auto waited = std::chrono::steady_clock::now() - start;
    if (waited > (helper_->in_python ? kWaitForCallback : kWaitForGil)) return;
    std::this_thread::sleep_for(kNap);
  }
}

void PythonCallback::post() const {
  const int process = getpid();
  if (!closed && helper_->process.exchange(process) != process) start_helper(0);
}

void PythonCallback::start_helper(std::size_t size) const {
  helper_->in_python = false;
  const auto help = [token = token_, helper = helper_, size,
                     requester = PyThread_get_thread_ident(), process = getpid()] {
    is_helper = true;
    trim_stack();
    bool entered = false;
    try {
      if (!closed) {
        enter_python();
        entered = true;
        helper->in_python = true;
        dispatch(token, size, requester);
        // The callback has forked. The thread that made the request does not exist in the child.
        if (getpid() != process) std::_Exit(EXIT_SUCCESS);
        entered = false;
        leave_python();
      }
    } catch (...) {
      park_if_closed();
      if (entered) leave_python();
    }
    helper->process = 0;
    ++helper->finished;
  };
  try {
    std::thread(help).detach();
  } catch (...) {
    helper_->process = 0;
    throw;
  }
}

}  // namespace lowtide::python
