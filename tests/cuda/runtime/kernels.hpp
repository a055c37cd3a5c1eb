// Turns the launch of a kernel into the uses of memory that the driver's stand-in checks.
#pragma once

namespace standin {

/// `function` is the kernel's address on the host.
void register_kernel(const void* function, const void* binary, const char* name);
/// Returns the driver's result.
int launch_kernel(const void* function, void** arguments, void* stream);
/// Clears the stack below the caller. PyTorch leaves much of its arguments uninitialised, and the
/// pointers of earlier operators would be found there.
void wipe_stack();

}  // namespace standin
