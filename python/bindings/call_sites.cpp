#include "call_sites.hpp"

#include <array>
#include <span>

#include "frames.h"

const lowtide_frame_reader* lowtide_running_reader = nullptr;

namespace lowtide::python {
namespace {

/// Asking Python to encode a string would need the GIL.
std::string to_utf8(PyObject* text) {
  std::string bytes;
  const std::size_t length = lowtide_running_reader->text_length(text);
  for (std::size_t index = 0; index < length; ++index) {
    const std::uint32_t letter = lowtide_running_reader->letter(text, index);
    const unsigned more =
        (letter >= 0x80 ? 1U : 0U) + (letter >= 0x800 ? 1U : 0U) + (letter >= 0x10000 ? 1U : 0U);
    const unsigned lead = more == 0 ? 0 : 0xFF80U >> more;
    bytes += static_cast<char>(lead | letter >> (6 * more));
    for (unsigned left = more; left-- > 0;) {
      bytes += static_cast<char>(0x80U | (letter >> (6 * left) & 0x3FU));
    }
  }
  return bytes;
}

class PythonCallSites final : public CallSites {
 public:
  std::uint64_t fingerprint() noexcept override {
    stack_ = std::span(room_).first(lowtide_running_reader->own_frames(room_.data(), room_.size()));
    std::uint64_t hash = 0;
    const auto mix = [&](std::uint64_t value) {
      hash = (hash ^ value) * 0x9E3779B97F4A7C15U;
      hash ^= hash >> 32U;
    };
    // New code may take the address of freed code, but hardly with the same names and line.
    for (const auto& [code, file, function, first_line, offset] : stack_) {
      mix(reinterpret_cast<std::uintptr_t>(code) + (static_cast<std::uint64_t>(offset) << 48U));
      mix(reinterpret_cast<std::uintptr_t>(function) + first_line);
      mix(reinterpret_cast<std::uintptr_t>(file));
    }
    return hash;
  }

  std::vector<Frame> frames() override {
    std::vector<Frame> frames;
    for (const lowtide_frame& frame : stack_) {
      const int line = std::max(0, lowtide_running_reader->line(&frame));
      frames.push_back(
          {to_utf8(frame.file), static_cast<std::uint32_t>(line), to_utf8(frame.function)});
    }
    return frames;
  }

 private:
  static constexpr std::size_t kMaxFrames = 128;

  std::array<lowtide_frame, kMaxFrames> room_{};
  std::span<const lowtide_frame> stack_;
};

}  // namespace

std::unique_ptr<CallSites> python_call_sites() {
  if (lowtide_running_reader == nullptr) {
    throw TraceError(
        "this build of lowtide cannot read call sites on this version of Python. "
        "Record without them, upgrade lowtide, or install it from source");
  }
  return std::make_unique<PythonCallSites>();
}

}  // namespace lowtide::python
