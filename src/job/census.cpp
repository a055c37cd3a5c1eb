#include "job/census.hpp"

#include <algorithm>

namespace lowtide::job {
namespace {

void add_to(MemoryParts& sum, const MemoryParts& parts) {
  for (const auto part : {&MemoryParts::tensors, &MemoryParts::shared, &MemoryParts::mapped_clean,
                          &MemoryParts::mapped_written, &MemoryParts::other, &MemoryParts::code}) {
    sum.*part += parts.*part;
  }
}

/// For a process whose page tables are closed to this one, or that has just ended.
Footprint footprint_from_counters(const Glanced& glanced) {
  const std::optional<Process> now = read_process(static_cast<int>(glanced.process.id.pid));
  const std::size_t resident = now && now->id == glanced.process.id ? now->resident : 0;
  const std::size_t tensors = std::min(resident, glanced.committed);
  return {.parts = {.tensors = tensors, .other = resident - tensors}};
}

const Sample::Entry* entry_of(const Glanced& glanced, const Sample& sample) {
  const auto found = sample.processes.find(glanced.process.id);
  return found == sample.processes.end() ? nullptr : &found->second;
}

// A page that n processes share is (n - 1) / n of overlap in each, which is at least a half. So the
// job's overlap falls by no more than twice a process's own, whatever that process does.
std::size_t most_lost(const Sample::Entry& then) { return 2 * then.overlap; }

std::size_t unshared_since(const Glanced& now, const Sample::Entry& then) {
  return excess(now.unshared, then.before.unshared);
}

/// Any fault may have been the copy of a shared page, unless it filled one of a pool's new pages.
std::size_t copied(const Glanced& now, const Sample::Entry& then) {
  const std::size_t filled = excess(now.on_base_pages, then.before.on_base_pages + now.unwritten);
  return excess(now.process.faulted, then.before.process.faulted + filled);
}

/// What a process has given up outside its pools, any of which may have been shared. Unwritten
/// bytes that are out of date hide as much of that as they add to the job's claims.
std::size_t dropped(const Glanced& now, const Sample::Entry& then) {
  const auto in_pools = [](const Glanced& of) { return excess(of.committed, of.unwritten); };
  return excess(then.before.process.resident + in_pools(now),
                now.process.resident + in_pools(then.before));
}

}  // namespace

Sample take_sample(const Glance& glance, const std::function<void()>& between) {
  Sample sample;
  std::map<FileId, std::size_t> mapped;
  std::map<FileId, std::size_t> shared;
  std::map<FileId, std::pair<std::size_t, ProcessId>> open;
  for (const Glanced& each : glance) {
    std::optional<Footprint> found =
        read_footprint(static_cast<int>(each.process.id.pid), each.pools);
    if (!found) found = footprint_from_counters(each);
    Sample::Entry& entry = sample.processes[each.process.id];
    entry = {.before = each, .parts = found->parts, .overlap = found->overlap};
    for (const auto& [file, size] : found->mapped) {
      entry.mapped_size += size;
      mapped[file] = std::max(mapped[file], size);
    }
    for (const auto& [file, size] : found->shared) shared[file] += size;
    for (const auto& [file, size] : found->open) open.try_emplace(file, size, each.process.id);
    between();
  }
  for (const auto& [file, holding] : open) {
    const std::size_t unmapped = excess(holding.first, shared[file]);
    sample.processes[holding.second].parts.shared += unmapped;
    sample.unmapped += unmapped;
  }
  for (const auto& [file, size] : mapped) sample.mapped_size += size;
  for (const auto& [id, entry] : sample.processes) add_to(sample.parts, entry.parts);
  return sample;
}

Estimate estimate(const Glance& glance, const Sample& sample) {
  std::size_t overlap = 0;
  for (const auto& [id, entry] : sample.processes) overlap += entry.overlap;

  std::size_t resident = sample.unmapped;
  std::size_t likely = sample.unmapped;
  std::size_t of_ended = overlap;
  std::size_t lost = 0;
  for (const Glanced& now : glance) {
    resident += now.process.resident;
    likely += likely_share(now, sample);
    const Sample::Entry* then = entry_of(now, sample);
    if (then == nullptr) continue;
    of_ended -= then->overlap;
    lost += std::min(unshared_since(now, *then) + dropped(now, *then) + copied(now, *then),
                     most_lost(*then));
  }
  const std::size_t at_most = excess(resident, excess(overlap, lost + 2 * of_ended));
  return {.at_most = at_most, .likely = std::min(likely, at_most)};
}

std::size_t likely_share(const Glanced& now, const Sample& sample) {
  const Process& process = now.process;
  const Sample::Entry* then = entry_of(now, sample);
  if (then == nullptr) {
    return process.forked ? std::min(process.resident, now.committed) : process.resident;
  }
  return excess(process.resident, excess(then->overlap, unshared_since(now, *then)));
}

MemoryParts likely_parts(const Glance& glance, const Sample& sample) {
  std::size_t committed = 0;
  std::size_t files_now = 0;
  std::size_t files_then = 0;
  for (const Glanced& now : glance) {
    committed += now.committed;
    files_now = std::max(files_now, now.process.files);
  }
  for (const auto& [id, then] : sample.processes) {
    files_then = std::max(files_then, then.before.process.files);
  }

  MemoryParts parts = sample.parts;
  const std::size_t budgeted = estimate(glance, sample).likely;
  parts.shared = std::min(parts.shared, budgeted);
  parts.mapped_written = std::min(parts.mapped_written, budgeted - parts.shared);
  const std::size_t anonymous = budgeted - parts.shared - parts.mapped_written;
  parts.tensors = std::min(committed, excess(anonymous, parts.other));
  parts.other = anonymous - parts.tensors;
  // The processes of a job mostly map the same files.
  parts.code += excess(files_now, files_then);
  const std::size_t unmapped = std::min(excess(files_then, files_now), parts.mapped_clean);
  parts.mapped_clean -= unmapped;
  return parts;
}

}  // namespace lowtide::job
