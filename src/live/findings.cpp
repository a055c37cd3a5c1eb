#include "live/findings.hpp"

#include <iomanip>

#include "base/text.hpp"

namespace lowtide::live {
namespace {

constexpr std::size_t kLongestFile = 1024;
constexpr std::size_t kLongestFunction = 100;
/// Only the first few lines are worth their stacks.
constexpr std::size_t kStackShare = 5;

std::string encode(const Frame& frame) {
  const std::size_t cut = frame.file.size() - std::min(frame.file.size(), kLongestFile);
  return concat(' ', std::quoted(frame.file.substr(cut)), ' ', frame.line, ' ',
                std::quoted(frame.function.substr(0, kLongestFunction)));
}

std::istream& operator>>(std::istream& text, Frame& frame) {
  return text >> std::quoted(frame.file) >> frame.line >> std::quoted(frame.function);
}

std::string encode(const GrownLine& line, std::size_t room_for_stack) {
  std::string stack;
  std::size_t frames = 0;
  for (const Frame& frame : line.stack) {
    const std::string more = encode(frame);
    if (stack.size() + more.size() > room_for_stack) break;
    stack += more;
    ++frames;
  }
  return concat(' ', static_cast<int>(line.trend), ' ', line.bytes, ' ', line.blocks, ' ',
                line.rate, ' ', std::quoted(line.device), encode(line.frame), ' ', frames, stack);
}

bool read_line(std::istream& text, GrownLine& line) {
  unsigned trend = 0;
  std::size_t frames = 0;
  text >> trend >> line.bytes >> line.blocks >> line.rate >> std::quoted(line.device) >>
      line.frame >> frames;
  for (Frame frame; line.stack.size() < frames && text >> frame;) line.stack.push_back(frame);
  line.trend = static_cast<Trend>(std::min(trend, static_cast<unsigned>(Trend::kGrowing)));
  return !text.fail();
}

}  // namespace

std::string encode(const Findings& findings, std::size_t room) {
  std::string text = concat(findings.allocations, ' ', findings.cut_short, ' ', findings.own_bytes);
  for (const GrownLine& line : findings.lines) {
    const std::string more = encode(line, text.size() < room / 2 ? room / kStackShare : 0);
    if (text.size() + more.size() > room) break;
    text += more;
  }
  return text;
}

Findings decode(const std::string& text) {
  std::istringstream words(text);
  words.imbue(std::locale::classic());
  Findings findings;
  words >> findings.allocations >> findings.cut_short >> findings.own_bytes;
  for (GrownLine line; read_line(words, line); line = {}) findings.lines.push_back(line);
  return findings;
}

}  // namespace lowtide::live
