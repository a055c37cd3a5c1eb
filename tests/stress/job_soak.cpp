// Members of one job grow, reserve and hand over cache under a budget, while they are killed and
// stopped at random. Those that run must keep going, and afterwards all the room must be back.
// Argument: how many kills and stops.

#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <csignal>
#include <cstdio>
#include <cstring>
#include <deque>
#include <random>
#include <string>
#include <thread>

#include "lowtide/lowtide.hpp"

namespace {

using namespace std::chrono_literals;

constexpr std::size_t kMiB = 1 << 20;
constexpr std::size_t kBudget = 160 * kMiB;
constexpr std::size_t kMembers = 6;

void require(bool holds, const char* what) {
  if (holds) return;
  std::fprintf(stderr, "job soak: %s\n", what);
  std::abort();
}

void require_status(bool expected, int status) {
  require(expected,
          ("a member died by itself, with wait status " + std::to_string(status)).c_str());
}

/// In memory that the members share with the driver.
struct Progress {
  std::array<std::atomic<std::uint64_t>, kMembers> steps;
  std::atomic<std::uint64_t> refusals;
  std::atomic<std::uint64_t> reservations;
};

lowtide::Buffer written(lowtide::Pool& pool, std::size_t size) {
  lowtide::Buffer block(pool, size);
  for (std::size_t at = 0; at < size; at += 4096) static_cast<char*>(block.data())[at] = 1;
  return block;
}

class JobSoak {
 public:
  JobSoak() {
    for (std::size_t index = 0; index < kMembers; ++index) start(index);
  }

  void run(int disturbances) {
    for (int round = 1; round <= disturbances; ++round) {
      std::this_thread::sleep_for(std::chrono::microseconds(random_() % 10'000));
      disturb(random_() % kMembers);
      if (round % 100 == 0) check_progress();
      if (round % 250 == 0) check_budget();
    }
    for (std::size_t index = 0; index < kMembers; ++index) end(index);
    const std::size_t room = kBudget - lowtide::account().parts.budgeted() - 4 * kMiB;
    require(room > kBudget * 9 / 10, "memory is left over");
    lowtide::Reservation all(pool_, room);
    require(all.wait(10s), "room or a turn was lost");
    written(pool_, room);
    std::printf(
        "%d kills, %d stops, %zu reservations, %zu refusals; at most %.1f%% of the budget\n",
        kills_, stops_, std::size_t{progress_->reservations}, std::size_t{progress_->refusals},
        100.0 * static_cast<double>(most_used_) / kBudget);
  }

 private:
  void start(std::size_t index) {
    const std::uint64_t seed = random_();
    pids_.at(index) = fork();
    require(pids_.at(index) >= 0, "cannot fork");
    if (pids_.at(index) == 0) work(index, seed);
  }

  [[noreturn]] void work(std::size_t index, std::uint64_t seed) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    std::mt19937_64 random(seed);
    std::deque<lowtide::Buffer> held;
    for (;; ++progress_->steps.at(index)) {
      const std::size_t size = (1 + random() % 40) * kMiB;
      try {
        if (random() % 3 != 0) {
          held.push_back(written(pool_, size / 2));
        } else if (lowtide::Reservation turn(pool_, size); turn.wait(20ms)) {
          ++progress_->reservations;
          written(pool_, size);
        }
      } catch (const lowtide::OutOfMemory&) {
        ++progress_->refusals;
        held.clear();
      }
      if (held.size() > random() % 5) held.pop_front();
    }
  }

  void end(std::size_t index) {
    int status = 0;
    kill(pids_.at(index), SIGKILL);
    waitpid(pids_.at(index), &status, 0);
    require_status(WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL, status);
    stopped_.at(index) = false;
  }

  void stop(std::size_t index) {
    int status = 0;
    kill(pids_.at(index), SIGSTOP);
    waitpid(pids_.at(index), &status, WUNTRACED);
    require_status(WIFSTOPPED(status), status);
  }

  void disturb(std::size_t index) {
    if (random_() % 2 == 0) {
      end(index);
      start(index);
      ++kills_;
    } else if (std::exchange(stopped_.at(index), !stopped_.at(index))) {
      kill(pids_.at(index), SIGCONT);
    } else {
      stop(index);
      ++stops_;
    }
  }

  void check_progress() {
    const auto deadline = std::chrono::steady_clock::now() + 30s;
    for (std::size_t index = 0; index < kMembers; ++index) {
      const std::uint64_t goal = progress_->steps.at(index) + 2;
      while (!stopped_.at(index) && progress_->steps.at(index) < goal) {
        require(std::chrono::steady_clock::now() < deadline, "a member hangs");
        std::this_thread::sleep_for(1ms);
      }
    }
  }

  /// With all stopped, as a sum over processes that keep changing is no figure of one moment.
  void check_budget() {
    for (std::size_t index = 0; index < kMembers; ++index) {
      if (!stopped_.at(index)) stop(index);
    }
    most_used_ = std::max(most_used_, lowtide::account().parts.budgeted());
    require(most_used_ <= kBudget + kBudget / 100, "the job has passed its budget");
    for (const pid_t pid : pids_) kill(pid, SIGCONT);
    stopped_ = {};
  }

  lowtide::Pool pool_{{{"budget", std::to_string(kBudget)}}};
  Progress* progress_ = new (mmap(nullptr, sizeof(Progress), PROT_READ | PROT_WRITE,
                                  MAP_SHARED | MAP_ANONYMOUS, -1, 0)) Progress{};
  std::mt19937_64 random_{1};  // NOLINT(bugprone-random-generator-seed)
  std::array<pid_t, kMembers> pids_{};
  std::array<bool, kMembers> stopped_{};
  int kills_ = 0;
  int stops_ = 0;
  std::size_t most_used_ = 0;
};

}  // namespace

int main(int argc, char** argv) try {
  require(argc == 2, "usage: lowtide_job_soak DISTURBANCES");
  JobSoak().run(std::stoi(argv[1]));
  return 0;
} catch (const std::exception& error) {
  require(false, error.what());
}
