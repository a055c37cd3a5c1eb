// Names the trace of each process of a job: job.trace, job.4242.trace, job.rank0.trace and
// job.rank0.4242.trace.
#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>

#include "base/descriptor.hpp"
#include "base/text.hpp"
#include "lowtide/recording.hpp"
#include "trace/file.hpp"

namespace lowtide {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kRank = "rank";

bool is_special_file(const std::string& path) {
  std::error_code ignored;
  return fs::is_other(path, ignored);
}

bool is_number(std::string_view text) {
  return !text.empty() && text.find_first_not_of("0123456789") == std::string_view::npos;
}

std::string with_infix(fs::path path, std::string_view infix) {
  return path.replace_extension(concat('.', infix, path.extension().string()));
}

/// What a process adds to the name for its rank, or nothing. Only a job's own name gets it.
std::string own_rank(const std::string& base) {
  const char* job = std::getenv(kTraceVariable);
  const char* rank = std::getenv("RANK");
  const bool ranked = job != nullptr && job == base && rank != nullptr && is_number(rank);
  return ranked ? concat(kRank, rank) : "";
}

/// A cluster may set RANK for the launcher of each node too, but not LOCAL_RANK.
bool is_a_rank(const std::string& base) {
  return !own_rank(base).empty() && std::getenv("LOCAL_RANK") != nullptr;
}

/// What `name` adds to `base`, if it is the name of one of its processes. Otherwise nothing.
std::string infix_of(std::string_view name, const fs::path& base) {
  const std::string stem = concat(base.stem().string(), '.');
  const std::string suffix = base.extension();
  if (!name.starts_with(stem) || !name.substr(stem.size()).ends_with(suffix)) return "";
  const std::string_view infix =
      name.substr(stem.size(), name.size() - stem.size() - suffix.size());
  if (!infix.starts_with(kRank)) return std::string(is_number(infix) ? infix : "");
  const std::string_view numbers = infix.substr(kRank.size());
  const std::size_t dot = numbers.find('.');
  const bool valid = is_number(numbers.substr(0, dot)) &&
                     (dot == std::string_view::npos || is_number(numbers.substr(dot + 1)));
  return std::string(valid ? infix : "");
}

bool create(const std::string& path) {
  return static_cast<bool>(Descriptor::open(path.c_str(), O_CREAT | O_EXCL, 0666));
}

/// A recording holds a lock on its file.
bool is_finished_trace(const std::string& path) try {
  const trace::File file(path, O_RDONLY);
  std::string head(Trace::kMagic.size(), '\0');
  return file.read(0, head) == head.size() && head == Trace::kMagic &&
         (::flock(file.descriptor(), LOCK_SH | LOCK_NB) == 0 || errno != EWOULDBLOCK);
} catch (const TraceError&) {
  return false;
}

}  // namespace

std::string child_trace_path(const std::string& base) {
  if (is_special_file(base)) return "";
  const std::string rank = own_rank(base);
  return with_infix(base, concat(rank, rank.empty() ? "" : ".", ::getpid()));
}

std::string claim_trace_path(const std::string& base) {
  if (is_special_file(base) || (!is_a_rank(base) && create(base))) return base;
  const std::string rank = own_rank(base);
  if (!rank.empty() && create(with_infix(base, rank))) return with_infix(base, rank);
  return child_trace_path(base);
}

std::vector<std::string> other_trace_paths(const std::string& base) {
  std::vector<std::string> paths;
  const fs::path folder = fs::path(base).parent_path();
  std::error_code error;
  for (fs::directory_iterator entry(folder.empty() ? "." : folder, error);
       !error && entry != fs::directory_iterator(); entry.increment(error)) {
    const std::string infix = infix_of(entry->path().filename().string(), base);
    std::error_code ignored;
    if (!infix.empty() && entry->is_regular_file(ignored)) paths.push_back(with_infix(base, infix));
  }
  std::ranges::sort(paths);
  return paths;
}

std::string prepare_trace_paths(const std::string& base) {
  if (is_special_file(base)) return "";
  // Where each rank starts a job of its own, the other ranks' files are theirs to replace.
  const std::string rank = is_a_rank(base) ? own_rank(base) : "";
  const std::string prefix = rank.empty() ? std::string(kRank) : concat(rank, '.');
  for (const std::string& path : other_trace_paths(base)) {
    const std::string infix = infix_of(fs::path(path).filename().string(), base);
    if (concat(infix, '.').starts_with(prefix) && is_finished_trace(path)) ::unlink(path.c_str());
  }
  return rank.empty() ? base : with_infix(base, rank);
}

}  // namespace lowtide
