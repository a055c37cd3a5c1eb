// lowtide's settings in the terms of PyTorch's MPS allocator, which has only two watermarks.
#include <algorithm>

#include "backend/metal/context.hpp"
#include "backend/metal/profile.hpp"
#include "base/config.hpp"
#include "base/text.hpp"
#include "base/values.hpp"
#include "lowtide/metal.hpp"

namespace lowtide::metal {
namespace {

double share_of_working_set(Limit limit) {
  if (limit.bytes == 0) return limit.fraction;
  try {
    const objc::Object device = default_device();
    return static_cast<double>(limit.bytes) /
           static_cast<double>(Api::get().recommended_working_set(device.get()));
  } catch (const Error& error) {
    throw InvalidArgument(concat(
        "the limit of mps cannot be a size here; use a share such as 50% (", error.what(), ")"));
  }
}

}  // namespace

Watermarks mps_watermarks(Settings own, std::span<const Settings> changes) {
  Config config = Config::for_device("mps", /*host=*/false);
  std::erase_if(own, [&](const Setting& each) { return config.sources.contains(each.name); });
  config = config.with(own);
  for (const Settings& change : changes) config = config.with(change);

  Watermarks marks{
      .low = config.low_watermark,
      .high = config.high_watermark.value_or(std::max(kCeiling, config.low_watermark))};
  if (const double limit = std::min(share_of_working_set(config.limit), kMaxFraction); limit > 0) {
    // As in a pool, the low mark applies to the limit too.
    marks.low = std::min(marks.low, std::min(marks.low, 1.0) * limit);
    marks.high = marks.high == 0 ? limit : std::min(marks.high, limit);
  }
  return marks;
}

}  // namespace lowtide::metal
