#pragma once

#include "job/group.hpp"

namespace lowtide::job {

/// Follows a job's use of the host, off every allocation path: it keeps the peaks on the board, and
/// acts if memory that nobody could refuse passes the budget.
///
/// One member at a time has this post. It glances often, and samples only as much as a fixed share
/// of a core pays for. A watcher is for one thread.
class Watcher {
 public:
  explicit Watcher(Group& job) : job_(job) {}

  /// Whether this process has the post. It takes it over from one that has ended or stopped.
  bool take_post() REQUIRES(lock);

  /// Glances if it is time to, and returns how soon to call again.
  Duration watch() EXCLUDES(lock);

  // These are for any member, whoever has the post.

  /// Glances, and samples too if the job is at a new peak or past its budget.
  void look_once() EXCLUDES(lock);
  void glance() EXCLUDES(lock);
  std::shared_ptr<const Sample> sample() EXCLUDES(lock);

 private:
  [[nodiscard]] bool sample_is_due(Time now) const;
  void record_peaks(Header& header, const Glance& glance, const Sample& sample);
  void record_sighting(Header& header, ProcessId id, std::size_t peak);
  /// Has every host pool give up its cache, and warns if nobody has.
  void enforce_budget() EXCLUDES(lock);

  Group& job_;
  Time next_glance_;
  Duration last_glance_cost_{};
  Time last_sample_ = std::chrono::steady_clock::now();
  /// The processor time that samples may still take, as of the last one.
  Duration credit_ = std::chrono::milliseconds(30);

  // Of the last glance.
  bool over_budget_ = false;
  bool warned_ = false;
  bool at_peak_ = false;
  bool changed_ = false;  ///< Since the last sample.
  bool steady_ = false;   ///< Since the glance before.
  std::size_t counted_ = 0;

  std::map<ProcessId, std::size_t> recorded_peaks_;
};

}  // namespace lowtide::job
