// Shares the blocks of the CUDA pools with other processes. These throw Error or InvalidArgument.
#pragma once

#include "backend/cuda/sharing.hpp"

namespace lowtide::cuda {

Ticket export_block(Address block);
Range import_block(int device, const Ticket& ticket);
/// The memory is unmapped once no graph is being captured.
void close_import(Address block);

}  // namespace lowtide::cuda
