// Shares the blocks of the CUDA pools with other processes. These throw Error or InvalidArgument.
#pragma once

#include "backend/cuda/sharing.hpp"

namespace lowtide::cuda {

Ticket export_block(Address block);
Range import_block(int device, const Ticket& ticket);
/// It takes effect once no graph is being captured. Unless the block is `idle`, it waits for work.
void close_import(Address block, bool idle);

}  // namespace lowtide::cuda
