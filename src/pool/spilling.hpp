#pragma once

#include <cstddef>
#include <string>

namespace lowtide {

/// What a pool's ladder needs of src/spill.
class Spilling {
 public:
  struct Outcome {
    bool freed = false;
    std::string obstacle;  ///< If nothing was freed: why, in sentences for the refusal.
  };

  virtual ~Spilling() = default;

  /// Frees live blocks for a request, with the pool unlocked. With `only_if_begun`, it does so only
  /// in a training step that is known not to fit.
  virtual Outcome make_room(std::size_t request, bool only_if_begun) = 0;
};

}  // namespace lowtide
