// Names the trace of each process of a job.
#include <fcntl.h>
#include <unistd.h>

#include <filesystem>

#include "base/text.hpp"
#include "lowtide/recording.hpp"

namespace lowtide {
namespace {

bool is_special_file(const std::string& path) {
  std::error_code ignored;
  return std::filesystem::is_other(path, ignored);
}

}  // namespace

std::string child_trace_path(const std::string& base) {
  if (is_special_file(base)) return "";
  std::filesystem::path path = base;
  return path.replace_extension(concat('.', ::getpid(), path.extension().string()));
}

std::string claim_trace_path(const std::string& base) {
  if (is_special_file(base)) return base;
  const int file = ::open(base.c_str(), O_CREAT | O_EXCL | O_CLOEXEC, 0666);
  if (file < 0) return child_trace_path(base);
  ::close(file);
  return base;
}

}  // namespace lowtide
