// The functions of lowtide/job.hpp.
#include "lowtide/job.hpp"

#include "backend/host/system.hpp"
#include "job/account.hpp"
#include "job/groups.hpp"
#include "job/watcher.hpp"
#include "runtime/background.hpp"
#include "runtime/registry.hpp"

namespace lowtide {
namespace {

std::vector<job::Group*> own_jobs() {
  const LockGuard guard(job::lock);
  return job::jobs();
}

/// Calls `visit` with the share of each pool that belongs to this process, under the pool's lock.
void each_share(const std::function<void(Share&)>& visit) {
  registry::visit_each([&](PoolCore& pool) {
    const LockGuard guard(pool.lock);
    if (pool.orphaned() || !pool.share.enabled()) return;
    pool.publish_counters();
    visit(pool.share);
  });
}

void publish_pools() {
  each_share([](Share& share) { share.publish(); });
}

/// Of a process that is in no job, through a board that nobody else sees.
Account account_of_own_tree() {
  job::Group tree("", job::Root{job::pid_namespace(), job::own_process_id()});
  each_share([&](Share& share) {
    const LockGuard guard(job::lock);
    if (job::Seat* seat = job::take_seat(tree.enter().own_row(), share.device(), share.memory())) {
      share.describe(*seat);
    }
  });
  return job::account_of(tree);
}

}  // namespace

Account account() {
  const std::vector<job::Group*> jobs = own_jobs();
  if (jobs.empty()) return account_of_own_tree();
  publish_pools();
  return job::account_of(*jobs.front());
}

void check_budget(std::string_view label, std::string_view value) {
  const Config config =
      Config{.device = "cpu", .host = true}.with({{"budget", std::string(value)}});
  const std::size_t budget = config.budget.of(host::native_budget()().capacity);
  if (budget == 0) return;
  for (const ProcessAccount& process : account_of_own_tree().processes) {
    if (!process.own || process.parts.other < budget) continue;
    throw InvalidArgument(concat(label, " cannot be '", value, "': this process uses ",
                                 format_bytes(process.parts.other),
                                 " without any tensor. A budget covers all of the job's memory: "
                                 "raise it, or use a limit to bound only tensors"));
  }
}

std::string job_variable() {
  const LockGuard guard(job::lock);
  return job::variable();
}

void begin_job(bool reads_at_exit) {
  const LockGuard guard(job::lock);
  job::begin(reads_at_exit);
}

void announce_job() {
  const LockGuard guard(job::lock);
  for (job::Group* each : job::jobs()) each->board().announce();
}

void join_job(bool watch) {
  const std::vector<job::Group*> jobs = own_jobs();
  if (jobs.empty()) return;
  each_share([](Share& share) { share.join(/*listen=*/false); });
  const LockGuard guard(job::lock);
  for (job::Group* each : jobs) {
    each->enter();
    if (watch) job::listen(*each, &background::wake);
  }
}

void update_job() {
  const std::vector<job::Group*> jobs = own_jobs();
  if (jobs.empty()) return;
  publish_pools();
  for (job::Group* each : jobs) job::Watcher(*each).look_once();
}

void report_observed_device(const PoolFigures& figures) {
  const LockGuard guard(job::lock);
  const std::uint64_t memory = job::memory_key("observed " + figures.device);
  for (job::Group* each : job::jobs()) {
    job::Row& row = each->enter().own_row();
    auto* seat =
        std::ranges::find_if(row.seats, [&](const job::Seat& of) { return of.memory == memory; });
    if (seat == row.seats.end()) seat = job::take_seat(row, figures.device, memory);
    if (seat != nullptr) job::write_figures(*seat, figures);
  }
}

}  // namespace lowtide
