#include "live/walker.hpp"

#include "base/thread.hpp"
#include "job/board.hpp"

namespace lowtide::live {
namespace {

/// Enough for the page tables of some hundreds of GiB.
constexpr Duration kLongestWalk = std::chrono::seconds(3);
constexpr std::size_t kLongestCommand = 1000;

}  // namespace

Walker::Reading Walker::read(const job::Glance& glance, bool walks) {
  Reading reading;
  for (const job::Glanced& each : glance) {
    const job::ProcessId id = each.process.id;
    reading.commands[id] = job::short_command(static_cast<int>(id.pid)).substr(0, kLongestCommand);
  }
  const Time start = std::chrono::steady_clock::now();
  if (walks) reading.sample = job::take_sample(glance, [] {});
  reading.cost = std::chrono::steady_clock::now() - start;
  return reading;
}

void Walker::update(const job::Glance& glance) {
  const bool overdue = under_way_.valid();
  if (!overdue) {
    const bool walks = std::chrono::steady_clock::now() >= next_walk_;
    const auto task = std::make_shared<std::packaged_task<Reading()>>(
        [glance, walks] { return read(glance, walks); });
    under_way_ = task->get_future();
    start_thread("no job can be shown", [task] { (*task)(); });
  }
  sample_is_new_ = false;
  if (under_way_.wait_for(overdue ? Duration::zero() : kLongestWalk) != std::future_status::ready) {
    return;
  }
  Reading reading = under_way_.get();
  commands_ = std::move(reading.commands);
  if (!reading.sample) return;
  sample_ = std::move(*reading.sample);
  sample_is_new_ = !overdue;
  next_walk_ = std::chrono::steady_clock::now() +
               std::chrono::duration_cast<Duration>(reading.cost / share_);
}

std::string Walker::command(job::ProcessId id) const {
  const auto found = commands_.find(id);
  return found == commands_.end() ? "" : found->second;
}

MemoryParts Walker::parts(const job::Glanced& now) const {
  job::Sample own;
  if (const auto found = sample_.processes.find(now.process.id); found != sample_.processes.end()) {
    const job::Sample::Entry& then = found->second;
    if (sample_is_new_) return then.parts;
    own = {.processes = {*found}, .parts = then.parts};
    own.unmapped = excess(then.parts.budgeted() + then.overlap, then.before.process.resident);
  }
  return job::likely_parts({now}, own);
}

}  // namespace lowtide::live
