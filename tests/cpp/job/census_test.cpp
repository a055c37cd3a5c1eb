// Estimates of a tree's use, against a model that knows who maps every page.
#include "job/census.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <random>
#include <set>

namespace lowtide::test {
namespace {

/// Pages are 720,720 bytes, which any number of processes up to 16 shares evenly.
class PageModel {
 public:
  static constexpr std::size_t kPage = 720'720;

  explicit PageModel(unsigned seed) : random_(seed) { processes_[0]; }

  void change() {
    auto& [pid, process] =
        *std::next(processes_.begin(), static_cast<long>(random_() % processes_.size()));
    const int page = process.pages.empty()
                         ? 0
                         : *std::next(process.pages.begin(),
                                      static_cast<long>(random_() % process.pages.size()));
    const bool in_pool = page % 2 == 1;
    const unsigned action = page == 0 ? 0 : random_() % 20;
    if (action < 5) {  // A pool grows on huge pages, with no fault to speak of.
      process.own.insert(*process.pages.insert((last_page_ += 2) + 1).first);
    } else if (action < 8) {  // malloc grows.
      process.pages.insert(last_page_ += 2);
      process.faulted += kPage;
    } else if (action < 11) {  // A write, which copies a shared page.
      const int copy = (last_page_ += 2) + page % 2;
      process.pages.erase(page);
      process.pages.insert(copy);
      if (process.own.erase(page) > 0) process.own.insert(copy);
      process.faulted += kPage;
    } else if (action < 17) {  // A free. Only a pool says whether the page was shared.
      if (in_pool && sharers(page) > 1) process.unshared += kPage;
      process.pages.erase(page);
      process.own.erase(page);
    } else if (action < 19 && processes_.size() < 16) {
      processes_[++last_pid_] = {.pages = process.pages};
    } else if (processes_.size() > 1) {
      processes_.erase(std::int64_t{pid});
    }
  }

  [[nodiscard]] std::size_t use() const {
    std::set<int> all;
    for (const auto& [pid, process] : processes_)
      all.insert(process.pages.begin(), process.pages.end());
    return all.size() * kPage;
  }

  [[nodiscard]] job::Glance glance() const {
    job::Glance glance;
    for (const auto& [pid, of] : processes_) {
      glance.push_back({.process = {.id = {pid},
                                    .forked = true,
                                    .resident = of.pages.size() * kPage,
                                    .faulted = of.faulted},
                        .committed = of.own.size() * kPage,
                        .unshared = of.unshared});
    }
    return glance;
  }

  [[nodiscard]] job::Sample sample() const {
    job::Sample sample;
    for (const job::Glanced& each : glance()) {
      std::size_t overlap = 0;
      for (const int page : processes_.at(each.process.id.pid).pages)
        overlap += kPage - kPage / sharers(page);
      sample.processes[each.process.id] = {.before = each, .overlap = overlap};
    }
    return sample;
  }

 private:
  struct Modelled {
    std::set<int> pages;  // The odd ones are a pool's.
    std::set<int> own;    // Those of them that it has not inherited.
    std::size_t faulted = 0;
    std::size_t unshared = 0;
  };

  [[nodiscard]] std::size_t sharers(int page) const {
    return std::ranges::count_if(
        processes_, [&](const auto& each) { return each.second.pages.contains(page); });
  }

  std::mt19937 random_;
  std::map<std::int64_t, Modelled> processes_;
  int last_page_ = 0;
  int last_pid_ = 0;
};

TEST(Census, TheUpperBoundIsExactAfterASampleAndNeverTooLowLater) {
  for (unsigned seed = 0; seed < 20; ++seed) {
    PageModel model(seed);
    job::Sample sample;
    for (int step = 0; step < 300; ++step) {
      model.change();
      ASSERT_GE(job::estimate(model.glance(), sample).at_most, model.use()) << seed << ' ' << step;
      if (step % 17 != 0) continue;
      sample = model.sample();
      ASSERT_EQ(job::estimate(model.glance(), sample).at_most, model.use());
      ASSERT_EQ(job::estimate(model.glance(), sample).likely, model.use());
    }
  }
}

}  // namespace
}  // namespace lowtide::test
