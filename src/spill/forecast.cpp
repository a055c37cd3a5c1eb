#include "spill/forecast.hpp"

#include <algorithm>

#include "base/bytes.hpp"

namespace lowtide::spill {
namespace {

/// Writing a little too much costs far less than waiting for the rest.
constexpr double kMargin = 1.02;
/// A model that predicts spills which do not come fades by this factor each time.
constexpr double kFading = 0.9;
/// Until the model has risen by this share of its peak, a comparison shows mostly noise.
constexpr double kLeastEvidence = 0.02;
/// A program that never runs a backward pass has one endless step.
constexpr std::size_t kMostRises = 100'000;

}  // namespace

void Forecast::begin_step(std::uint64_t position, std::size_t demand) {
  if (has_spilled()) {
    std::swap(model_, step_);
  } else if (expected_ > 0) {
    model_.peak_rise = scale(model_.peak_rise, kFading);
  }
  step_.rises.clear();
  step_.peak_rise = 0;
  first_position_ = position;
  first_demand_ = demand;
  expected_ = 0;
}

void Forecast::on_saved(std::uint64_t position, std::size_t demand, std::size_t capacity) {
  const std::uint64_t at = position - first_position_;
  const std::size_t rise = excess(demand, first_demand_);
  if (step_.rises.size() < kMostRises) step_.rises.emplace_back(at, rise);
  // A tensor may be large enough to count in only one of the steps.
  const auto then = std::ranges::lower_bound(model_.rises, std::pair(at, std::size_t{0}));
  if (then == model_.rises.end() || then->first != at) return;
  if (then->second <= scale(model_.peak_rise, kLeastEvidence)) return;
  const double ratio = static_cast<double>(rise) / static_cast<double>(then->second);
  expected_ = excess(first_demand_ + scale(model_.peak_rise, ratio * kMargin), capacity);
}

void Forecast::on_spilled(std::size_t spilled, std::size_t capacity) {
  step_.peak_rise =
      std::max({step_.peak_rise, excess(capacity + spilled, first_demand_), std::size_t{1}});
}

}  // namespace lowtide::spill
