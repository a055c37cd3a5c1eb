#pragma once

#include "job/group.hpp"

namespace lowtide::job {

/// Samples the job, and adds what its board says of each process, running or not.
Account account_of(Group& job) EXCLUDES(lock);

/// Writes a device's counters to a seat.
void write_figures(Seat& seat, const PoolFigures& figures);

/// An empty seat in this process's row, or null if all are taken.
Seat* take_seat(Row& row, std::string_view device, std::uint64_t memory);

}  // namespace lowtide::job
