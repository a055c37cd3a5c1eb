#pragma once

#include "job/group.hpp"

namespace lowtide::job {

/// "process 12 (rank 0, python train.py) holds 1.20 GiB, ...", for the few that hold most of this
/// memory. It counts all that a budget does where it can see a job's tree, and otherwise the pools.
std::string describe_holders(Group& group, std::uint64_t memory) REQUIRES(lock);

}  // namespace lowtide::job
