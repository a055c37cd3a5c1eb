// Another process of the test, which runs in steps.
#pragma once

#include <sys/socket.h>

#include <csignal>
#include <thread>

#include "support/eventually.hpp"
#include "support/process.hpp"

// ThreadSanitizer allows the child of a fork no thread, and its shadow memory is in every figure.
#ifdef __SANITIZE_THREAD__
#define SKIP_UNLESS_PEERS_WORK() GTEST_SKIP() << "a forked peer can start no thread"
#else
#define SKIP_UNLESS_PEERS_WORK() static_cast<void>(0)
#endif

namespace lowtide::test {

class Peer {
 public:
  /// The body calls this to end a step. It returns when the test starts the next.
  using Pause = std::function<void()>;

  /// Forks, and waits for the first step to end.
  explicit Peer(const std::function<void(const Pause&)>& body) {
    std::array<int, 2> ends{};
    EXPECT_EQ(socketpair(AF_UNIX, SOCK_STREAM, 0, ends.data()), 0);
    std::fflush(nullptr);
    pid_ = fork();
    link_ = ends[pid_ == 0 ? 0 : 1];
    close(ends[pid_ == 0 ? 1 : 0]);
    if (pid_ == 0) run(body);
    await();
  }
  ~Peer() {
    kill();
    close(link_);
  }

  Peer(const Peer&) = delete;
  Peer& operator=(const Peer&) = delete;

  [[nodiscard]] pid_t pid() const { return pid_; }

  void start_step() const { EXPECT_EQ(send(link_, "", 1, MSG_NOSIGNAL), 1); }
  void await() const {
    char failed = 1;
    EXPECT_EQ(read(link_, &failed, 1), 1) << "the peer has died";
    EXPECT_EQ(failed, 0) << "the peer has failed";
  }
  void step() const {
    start_step();
    await();
  }

  void stop() const {
    ::kill(pid_, SIGSTOP);
    waitpid(pid_, nullptr, WUNTRACED);
  }
  void resume() const { ::kill(pid_, SIGCONT); }
  void kill() {
    if (pid_ <= 0) return;
    ::kill(pid_, SIGKILL);
    waitpid(std::exchange(pid_, 0), nullptr, 0);
  }

 private:
  [[noreturn]] void run(const std::function<void(const Pause&)>& body) const {
    alarm(100);
    const Pause pause = [&] {
      std::fflush(nullptr);
      char failed = testing::Test::HasFailure() ? 1 : 0;
      if (write(link_, &failed, 1) != 1 || read(link_, &failed, 1) != 1) _exit(0);
    };
    EXPECT_NO_THROW(body(pause));
    pause();
    _exit(0);
  }

  pid_t pid_ = 0;
  int link_ = -1;
};

}  // namespace lowtide::test
