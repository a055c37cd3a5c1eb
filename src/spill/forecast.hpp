#pragma once

#include <cstdint>
#include <utility>
#include <vector>

namespace lowtide::spill {

/// Predicts how much of a training step must be spilled, from the last step that had to spill.
///
/// *Demand* is what is allocated and what is spilled. Steps differ in size but little in shape: if
/// the demand has risen twice as far as that step's had by the same saved tensor, so will its peak.
class Forecast {
 public:
  /// A position counts the tensors that have been saved.
  void begin_step(std::uint64_t position, std::size_t demand);
  void on_saved(std::uint64_t position, std::size_t demand, std::size_t capacity);
  /// The step has filled the `capacity` with this much spilled besides.
  void on_spilled(std::size_t spilled, std::size_t capacity);

  [[nodiscard]] bool has_spilled() const { return step_.peak_rise > 0; }
  /// How much will be spilled at the peak of this step. It is 0 until some step has had to spill.
  [[nodiscard]] std::size_t expected() const { return expected_; }

 private:
  struct Step {
    /// By position within the step, how far the demand has risen.
    std::vector<std::pair<std::uint64_t, std::size_t>> rises;
    std::size_t peak_rise = 0;  ///< Or 0, if it has not spilled.
  };

  Step model_;
  Step step_;
  std::uint64_t first_position_ = 0;
  std::size_t first_demand_ = 0;
  std::size_t expected_ = 0;
};

}  // namespace lowtide::spill
