#pragma once

#include "live/findings.hpp"
#include "live/roster.hpp"

namespace lowtide::live {

/// A searcher's hold on a process, which follows its lines for as long as the lease is renewed.
class Lease {
 public:
  /// Waits for that of a killed searcher to run out. Throws InvalidArgument if it is being renewed.
  Lease(Roster roster, job::ProcessId process, Duration length);
  ~Lease();

  Lease(const Lease&) = delete;
  Lease& operator=(const Lease&) = delete;

  /// Returns false if it has run out, or the process has lost its row.
  bool renew();
  /// As of the last time that the process was asked for its status.
  [[nodiscard]] std::optional<Findings> findings() const;

 private:
  /// Changes the lease from `until_`. Returns false if it has become another's.
  bool move_to(job::Inspection& inspection, std::uint64_t until);

  const Roster roster_;
  const job::ProcessId process_;
  const job::LeakRequest request_;
  std::uint64_t until_ = 0;
};

}  // namespace lowtide::live
