// Closes every descriptor and opens its own, each time just after one of lowtide's threads has made
// the call that its argument names. Prints how many of its own were then read, closed or unlocked.
#include <dirent.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <chrono>
#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <string_view>
#include <thread>

namespace {

using std::chrono_literals::operator""ms;

constexpr int kRounds = 18;
constexpr int kFirst = 3;
constexpr int kCount = 4;
constexpr unsigned kHangSeconds = 60;

std::atomic<const char*> awaited_call = nullptr;
std::atomic<bool> thread_is_held = false;
std::atomic<int> disturbed = 0;

/// Makes the C library's call. If that is awaited, it then holds the thread until `main` has acted.
template <typename Result, typename... Arguments>
Result call_and_hold(const char* name, Arguments... arguments) {
  const Result result =
      reinterpret_cast<Result (*)(Arguments...)>(dlsym(RTLD_NEXT, name))(arguments...);
  const char* call = awaited_call;
  if (result >= 0 && gettid() != getpid() && call != nullptr && std::string_view(call) == name &&
      awaited_call.compare_exchange_strong(call, nullptr)) {
    thread_is_held = true;
    thread_is_held.notify_all();
    thread_is_held.wait(true);
  }
  return result;
}

int locked_file() {
  const int file = fileno(std::tmpfile());
  return lockf(file, F_LOCK, 0) == 0 ? file : -1;
}

bool is_locked(int file) {
  struct flock lock{.l_type = F_WRLCK};
  return fcntl(file, F_OFD_GETLK, &lock) == 0 && lock.l_type != F_UNLCK;
}

bool is_open(int file) { return fcntl(file, F_GETFD) != -1; }

struct Kind {
  int (*make)();
  bool (*is_intact)(int);
};

constexpr std::array<Kind, 3> kKinds = {{
    {locked_file, is_locked},
    {[] { return dirfd(opendir("/")); }, is_open},
    {[] { return socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0); }, is_open},
}};

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name,modernize-avoid-variadic-functions)
extern "C" int open(const char* path, int flags, ...) {
  std::va_list rest;
  va_start(rest, flags);
  const mode_t mode = (flags & O_CREAT) != 0 ? va_arg(rest, mode_t) : 0;
  va_end(rest);
  return call_and_hold<int>("open", path, flags, mode);
}

extern "C" ssize_t pread(int file, void* buffer, size_t size, off_t offset) {
  if (file < kFirst + kCount) ++disturbed;
  return call_and_hold<ssize_t>("pread", file, buffer, size, offset);
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name,modernize-avoid-variadic-functions)

int main(int /*count*/, char** arguments) {
  alarm(kHangSeconds);
  std::free(std::malloc(2 << 20));
  std::this_thread::sleep_for(200ms);  // Only one thread is held, and at their start all are busy.
  for (int round = 0; round < kRounds; ++round) {
    const Kind& kind = kKinds[round % kKinds.size()];
    awaited_call = arguments[1];
    thread_is_held.wait(false);
    closefrom(kFirst);
    std::array<int, kCount> files{};
    for (int& file : files) file = kind.make();
    thread_is_held = false;
    thread_is_held.notify_all();
    std::this_thread::sleep_for(10ms);
    for (const int file : files) disturbed += kind.is_intact(file) ? 0 : 1;
    // So that lowtide's next file has the number which the program will reuse first.
    for (const int file : files) close(file);
  }
  std::printf("%d disturbed\n", disturbed.load());
}
