// Sorts a process's mappings into the parts of an account. proc_pid_smaps(5) has the format.
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include <algorithm>
#include <charconv>
#include <filesystem>
#include <set>

#include "backend/host/linux_files.hpp"
#include "base/preload.hpp"
#include "base/text.hpp"
#include "job/system.hpp"

namespace lowtide::job {
namespace {

using host::take_until;

struct Mapping {
  Range range;
  bool executable = false;
  FileId file;  ///< Its inode is 0 for anonymous memory.
  std::string_view name;
  std::size_t rss = 0;
  std::size_t pss = 0;
  std::size_t private_clean = 0;
  std::size_t private_dirty = 0;
  std::size_t anonymous = 0;

  /// The process's share of the anonymous pages. In a file's mapping they are the written ones, and
  /// those of them that are shared are taken to be shared as widely as the rest.
  [[nodiscard]] std::size_t anonymous_share() const {
    if (anonymous == rss) return pss;
    const std::size_t own = std::min(anonymous, private_dirty);
    const std::size_t shared = excess(rss, private_clean + private_dirty);
    if (shared == 0) return anonymous;
    const auto shared_pss = static_cast<double>(excess(pss, private_clean + private_dirty));
    return std::min(pss, own + scale(anonymous - own, shared_pss / static_cast<double>(shared)));
  }
};

std::uint64_t take_number(std::string_view& text, char separator, int base) {
  const std::string_view digits = take_until(text, separator);
  std::uint64_t number = 0;
  std::from_chars(std::to_address(digits.begin()), std::to_address(digits.end()), number, base);
  return number;
}

dev_t take_device(std::string_view& text, int base) {
  const auto major = static_cast<unsigned>(take_number(text, ':', base));
  return makedev(major, static_cast<unsigned>(take_number(text, ' ', base)));
}

Mapping parse_heading(std::string_view line) {
  Mapping mapping;
  const Address begin = take_number(line, '-', 16);
  mapping.range = Range::between(begin, take_number(line, ' ', 16));
  mapping.executable = take_until(line, ' ').find('x') != std::string_view::npos;
  take_until(line, ' ');
  mapping.file.first = take_device(line, 16);
  mapping.file.second = take_number(line, ' ', 10);
  mapping.name = trim(line);
  return mapping;
}

std::vector<Mapping> parse_smaps(std::string_view text) {
  std::vector<Mapping> mappings;
  while (!text.empty()) {
    std::string_view line = take_until(text, '\n');
    if (line.empty()) continue;
    if (line.front() < 'A' || line.front() > 'Z') {
      mappings.push_back(parse_heading(line));
      continue;
    }
    const std::string_view key = take_until(line, ':');
    for (const auto& [name, field] : {std::pair(std::string_view("Rss"), &Mapping::rss),
                                      {"Pss", &Mapping::pss},
                                      {"Private_Clean", &Mapping::private_clean},
                                      {"Private_Dirty", &Mapping::private_dirty},
                                      {"Anonymous", &Mapping::anonymous}}) {
      if (key != name || mappings.empty()) continue;
      line = trim(line);
      mappings.back().*field = take_number(line, ' ', 10) * kKiB;
    }
  }
  return mappings;
}

/// Tells which files exist only in memory.
class MemoryFiles {
 public:
  explicit MemoryFiles(const std::string& process) {
    const std::string mounts = host::read_file(process + "mountinfo");
    for (std::string_view lines = mounts; !lines.empty();) {
      std::string_view line = take_until(lines, '\n');
      if (line.find(" - tmpfs ") == std::string_view::npos) continue;
      take_until(line, ' ');
      take_until(line, ' ');
      devices_.insert(take_device(line, 10));
    }
  }

  [[nodiscard]] bool contain(FileId file, std::string_view name) const {
    return devices_.contains(file.first) || name.starts_with("/memfd:") ||
           name.starts_with("/dev/zero") || name.starts_with("/SYSV") ||
           name.starts_with("[anon_shmem:");
  }

 private:
  std::set<std::uint64_t> devices_;
};

// A file with a name outlives the job, so it counts only as far as the job maps it. The links are
// read first, since a look at a file on a network could hang.
std::map<FileId, std::size_t> open_nameless(const std::string& process, const MemoryFiles& files) {
  std::map<FileId, std::size_t> sizes;
  for (const FolderEntry& entry :
       list_folder(process + "fd").value_or(std::vector<FolderEntry>())) {
    const std::string link = concat(process, "fd/", entry.name);
    std::error_code closed;
    const std::string name = std::filesystem::read_symlink(link, closed);
    struct stat file{};
    if (!name.ends_with(" (deleted)") || ::stat(link.c_str(), &file) != 0) continue;
    const FileId id{file.st_dev, file.st_ino};
    if (files.contain(id, name)) sizes[id] = static_cast<std::size_t>(file.st_blocks) * S_BLKSIZE;
  }
  return sizes;
}

/// The kernel may have merged a pool's mapping with a neighbour.
std::size_t share_in(std::span<const Range> pools, const Mapping& mapping) {
  std::size_t inside = 0;
  for (const Range pool : pools) inside += pool.overlap(mapping.range).size;
  return std::min(mapping.pss, inside);
}

}  // namespace

std::optional<Footprint> read_footprint(int pid, std::span<const Range> pools) {
  const preload::Bypass bypass;
  const std::string process = concat("/proc/", pid, '/');
  const std::string smaps = host::read_file(process + "smaps");
  const std::vector<Mapping> mappings = parse_smaps(smaps);
  if (mappings.empty()) return std::nullopt;

  std::set<FileId> code;
  for (const Mapping& mapping : mappings) {
    if (mapping.executable) code.insert(mapping.file);
  }
  const MemoryFiles in_memory(process);
  Footprint footprint{.open = open_nameless(process, in_memory)};
  MemoryParts& parts = footprint.parts;
  for (const Mapping& mapping : mappings) {
    const std::size_t written = mapping.anonymous_share();
    const std::size_t clean = excess(mapping.pss, written);
    footprint.overlap += excess(mapping.anonymous, written);
    if (in_memory.contain(mapping.file, mapping.name)) {
      parts.shared += clean;
      parts.mapped_written += written;
      footprint.shared[mapping.file] += clean;
      footprint.overlap += excess(mapping.rss, mapping.anonymous + clean);
    } else if (mapping.file.second == 0) {
      const std::size_t tensors = share_in(pools, mapping);
      parts.tensors += tensors;
      parts.other += mapping.pss - tensors;
    } else if (code.contains(mapping.file)) {
      parts.code += clean;
      parts.other += written;
    } else {
      parts.mapped_clean += clean;
      parts.mapped_written += written;
      if (!mapping.name.starts_with("/dev/")) footprint.mapped[mapping.file] += mapping.range.size;
    }
  }
  return footprint;
}

}  // namespace lowtide::job
