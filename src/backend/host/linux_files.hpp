// Reads the kernel's text files. Whatever is missing or garbled reads as nothing.
#pragma once

#include <cerrno>
#include <cstddef>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>

namespace lowtide::host {

/// The process is out of descriptors or memory, or has just closed them all. That says nothing
/// about the file.
class CannotReadNow : public std::runtime_error {
 public:
  explicit CannotReadNow(const std::string& path)
      : std::runtime_error("cannot read " + path +
                           ": the process is out of descriptors or memory") {}

  static bool is_cause(int error) {
    return error == EMFILE || error == ENFILE || error == ENOMEM || error == EBADF;
  }
};

/// Opens the file anew each time, so that no fork or close-all can leave a stale descriptor.
/// Throws CannotReadNow.
std::string read_file(const std::string& path);

/// A file that holds one number. Nothing for "max".
std::optional<std::size_t> read_number(const std::string& path);

/// The bytes on the line "KEY 123" or "KEY 123 kB".
std::optional<std::size_t> find_bytes(std::string_view text, std::string_view key);

/// Removes and returns the text up to the first separator.
std::string_view take_until(std::string_view& text, char separator);

}  // namespace lowtide::host
