#include "malloc/membership.hpp"

#include <cstdlib>

#include "base/fork.hpp"
#include "job/groups.hpp"
#include "lowtide/job.hpp"
#include "lowtide/recording.hpp"
#include "pool/pool_core.hpp"

namespace lowtide::preload {
namespace {

constinit std::atomic<bool> joined = false;
constinit const std::string* trace_base = nullptr;
constinit std::atomic<Recording*> recording = nullptr;  // Never destroyed.

const ForkHandler kJoinAgain([] { joined = false; });

void report_at_exit() try {
  const Bypass bypass;
  if (!joined) return;
  if (Recording* running = recording) running->close();
  update_job();
} catch (const std::exception&) {
  return;  // The job's last look at the process stands.
}

void start_trace(Pool& host) try {
  if (trace_base == nullptr) return;
  const std::string& base = *trace_base;
  Recording* parents = recording.exchange(nullptr);
  if (parents != nullptr) parents->close();
  const std::string path = parents != nullptr ? child_trace_path(base) : claim_trace_path(base);
  if (path.empty()) return;
  auto started = std::make_unique<Recording>(path);
  started->add(host);
  recording = started.release();
} catch (const TraceError& error) {
  say("warning: ", error.what());
}

}  // namespace

void prepare_to_join(bool traces) {
  const char* base = std::getenv(kTraceVariable);
  if (traces && base != nullptr) trace_base = new std::string(base);
  {
    const LockGuard guard(job::lock);
    job::leave_at_exit();
    job::jobs();
  }
  std::atexit(&report_at_exit);  // The latest runs first, so the process has not left by then.
}

void join_job_once(Pool& host) {
  if (joined.load(std::memory_order_relaxed) || joined.exchange(true)) return;
  {
    PoolCore& pool = PoolCore::of(host);
    const LockGuard guard(pool.lock);
    pool.share.join(/*listen=*/false);
  }
  start_trace(host);
}

}  // namespace lowtide::preload
