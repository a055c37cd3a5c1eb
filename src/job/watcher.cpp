#include "job/watcher.hpp"

#include <utility>

#include "base/log.hpp"
#include "job/holders.hpp"
#include "lowtide/settings.hpp"

namespace lowtide::job {
namespace {

using namespace std::chrono_literals;

// Glances take up to 1/700 of the time, and so do samples.
constexpr int kGlancePause = 700;
constexpr int kSamplePauseFactor = 700;
constexpr Duration kLeastGlancePause = 100ms;
/// So that a long quiet time does not pay for a long burst of samples.
constexpr Duration kMostCredit = 200ms;
/// Copies of shared pages change no counter, so even a steady job needs a sample now and then.
constexpr Duration kLongestSamplePause = 20s;

bool within_percent(std::size_t a, std::size_t b, std::size_t percent) {
  return std::max(a, b) - std::min(a, b) <= std::max(a, b) / 100 * percent;
}

std::size_t counted_in(const Process& process) { return process.resident + process.files; }

bool has_changed(const Glance& glance, const Sample& sample) {
  return glance.size() != sample.processes.size() ||
         std::ranges::any_of(glance, [&](const Glanced& now) {
           const auto then = sample.processes.find(now.process.id);
           return then == sample.processes.end() ||
                  !within_percent(counted_in(now.process), counted_in(then->second.before.process),
                                  5);
         });
}

void raise_peak(Header& header, const MemoryParts& parts) {
  if (parts.total() > header.peak.load().value_or(MemoryParts{}).total()) header.peak.store(parts);
}

/// A peak that a glance found has guessed parts, and a later sample may know better.
MemoryParts corrected(MemoryParts peak, const MemoryParts& sampled) {
  if (sampled.total() >= peak.total() - peak.total() / 100) return sampled;
  const std::size_t clean =
      std::min(excess(peak.code, sampled.code), excess(sampled.mapped_clean, peak.mapped_clean));
  peak.code -= clean;
  peak.mapped_clean += clean;
  for (const auto part : {&MemoryParts::mapped_written, &MemoryParts::shared}) {
    const std::size_t moved =
        std::min(excess(peak.other, sampled.other), excess(sampled.*part, peak.*part));
    peak.other -= moved;
    peak.*part += moved;
  }
  return peak;
}

}  // namespace

bool Watcher::take_post() {
  if (!job_.sees_tree()) return false;
  const Board& board = job_.board();
  const std::uint64_t own = board.own_index() + 1;
  std::uint64_t holder = board.header().watcher;
  if (holder == own) return true;
  const bool filled =
      holder - 1 < board.rows_used() &&
      Member{&board.row(holder - 1), 0}.responsive(std::chrono::steady_clock::now());
  return !filled && board.header().watcher.compare_exchange_strong(holder, own);
}

Duration Watcher::watch() {
  const Time now = std::chrono::steady_clock::now();
  if (now < next_glance_) return next_glance_ - now;
  const Duration start = thread_time();
  glance();
  // One dear glance, such as the first, which reads every process of the machine, sets no pace.
  const Duration cost = thread_time() - start;
  const Duration usual = std::min(cost, std::exchange(last_glance_cost_, cost));
  const Duration pause = std::max(kLeastGlancePause, kGlancePause * usual);
  next_glance_ = now + pause;

  if (sample_is_due(now)) {
    const Duration sample_start = thread_time();
    sample();
    glance();
    credit_ = std::min(kMostCredit, credit_ + (now - last_sample_) / kSamplePauseFactor) -
              (thread_time() - sample_start);
    last_sample_ = now;
  }
  if (over_budget_) enforce_budget();
  return pause;
}

void Watcher::look_once() {
  glance();
  const bool must_warn = over_budget_ && !warned_;
  if (!changed_ || (!at_peak_ && !must_warn)) return;
  sample();
  glance();
  if (over_budget_) enforce_budget();
}

// A sample of a job that is still growing is soon out of date, so it waits for a pause.
bool Watcher::sample_is_due(Time now) const {
  const Duration credit = credit_ + (now - last_sample_) / kSamplePauseFactor;
  if (over_budget_ && !warned_) return true;
  return credit > Duration::zero() &&
         ((changed_ && steady_) || now - last_sample_ > kLongestSamplePause);
}

void Watcher::glance() {
  const LockGuard guard(lock);
  const Board& board = job_.enter();
  if (!job_.sees_tree()) return;
  const std::vector<Member> members = board.members();
  std::size_t in_pools = 0;
  each_seat(members, kHostKey, [&](const Seat& seat, const Member&) {
    in_pools += excess(bytes_in(seat.committed), bytes_in(seat.unwritten));
  });
  const Glance glance = job_.glance(members);
  const Sample& sample = job_.last_sample();
  const std::size_t use = estimate(glance, sample).likely;
  board.header().use.store({.total = use, .outside_pools = excess(use, in_pools)});
  at_peak_ = within_percent(
      use, std::max(use, board.header().peak.load().value_or(MemoryParts{}).budgeted()), 2);
  record_peaks(board.header(), glance, sample);

  const std::size_t budget = job_.budget();
  over_budget_ = budget != 0 && use > budget + budget / 100;
  warned_ = board.header().warned != 0;
  changed_ = has_changed(glance, sample);
  std::size_t counted = 0;
  for (const Glanced& each : glance) counted += counted_in(each.process);
  steady_ = within_percent(std::exchange(counted_, counted), counted, 2);
}

std::shared_ptr<const Sample> Watcher::sample() {
  std::shared_ptr<const Sample> sample = job_.sample();
  const LockGuard guard(lock);
  Header& header = job_.enter().header();
  if (!job_.sees_tree()) return sample;
  if (sample->mapped_size > header.peak_mapped_size) header.peak_mapped_size = sample->mapped_size;
  header.peak.store(corrected(header.peak.load().value_or(MemoryParts{}), sample->parts));
  for (const auto& [id, entry] : sample->processes)
    record_sighting(header, id, entry.parts.total());
  return sample;
}

void Watcher::record_peaks(Header& header, const Glance& glance, const Sample& sample) {
  const MemoryParts parts = likely_parts(glance, sample);
  raise_peak(header, parts);
  std::erase_if(recorded_peaks_, [&](const auto& entry) {
    return std::ranges::none_of(
        glance, [&](const Glanced& each) { return each.process.id == entry.first; });
  });
  for (const Glanced& each : glance) {
    const Process& process = each.process;
    const auto then = sample.processes.find(process.id);
    const std::size_t files = then == sample.processes.end()
                                  ? std::min(process.files, parts.code / glance.size())
                                  : then->second.parts.total() - then->second.parts.budgeted();
    // The system's own peak for a process shows a spike that came and went between two glances.
    const std::size_t spike = process.forked ? 0 : excess(process.peak, counted_in(process));
    const std::size_t own_peak = likely_share(each, sample) + spike;
    record_sighting(header, process.id, own_peak + files);
    if (own_peak <= parts.budgeted()) continue;
    MemoryParts at_spike = parts;
    const std::size_t more = own_peak - parts.budgeted();
    const std::size_t tensors = std::min(more, excess(each.peak_committed, each.committed));
    at_spike.tensors += tensors;
    at_spike.other += more - tensors;
    raise_peak(header, at_spike);
  }
}

void Watcher::record_sighting(Header& header, ProcessId id, std::size_t peak) {
  const auto [recorded, first] = recorded_peaks_.try_emplace(id);
  if (!first && peak <= recorded->second + recorded->second / 100) return;
  recorded->second = peak;
  // Its own place, or else the one that matters least.
  Checked<Sighting>* place = nullptr;
  std::size_t least = kUnbounded;
  for (Checked<Sighting>& each : header.sightings) {
    const Sighting seen = each.load().value_or(Sighting{});
    if (seen.identity.id != id && seen.peak >= least) continue;
    place = &each;
    least = seen.peak;
    if (seen.identity.id == id) break;
  }
  Sighting sighting{.identity = {.id = id}, .peak = std::max<std::size_t>(peak, 1)};
  if (place == nullptr || least >= sighting.peak) return;
  sighting.identity.command = Command(short_command(static_cast<int>(id.pid)));
  place->store(sighting);
}

void Watcher::enforce_budget() {
  std::string warning;
  {
    const LockGuard guard(lock);
    const Board& board = job_.enter();
    if (board.header().warned.exchange(1) == 0) {
      const std::size_t use = board.header().use.load().value_or(HostUse{}).total;
      warning =
          concat("warning: the job uses ", format_bytes(use), ", past its budget of ",
                 format_bytes(job_.budget()),
                 ", because of memory that lowtide cannot refuse, such as malloc's and shared "
                 "memory. All cache is being released. In the job, ",
                 describe_holders(job_, kHostKey), '.');
    }
    each_seat(board.members(), kHostKey,
              [](Seat& seat, const Member& member) { ask(seat, member, kMaxBlockSize); });
  }
  if (!warning.empty()) say(warning);
}

}  // namespace lowtide::job
