// CUDA's runtime, as far as PyTorch needs it without kernels. It is a thin layer over the driver's
// stand-in, which makes all of the checks. A kernel uses memory, and computes nothing.
#include <cuda.h>
#include <cuda_runtime_api.h>

#include <array>
#include <cstdint>
#include <initializer_list>
#include <mutex>
#include <utility>

#include "kernels.hpp"
#include "standin.h"

// NOLINTBEGIN(readability-*, bugprone-reserved-identifier): the runtime's own names.
namespace {

[[gnu::tls_model("initial-exec")]] thread_local int current = 0;
[[gnu::tls_model("initial-exec")]] thread_local bool has_launched = false;
/// The streams of the launches whose arguments are being evaluated.
thread_local std::array<cudaStream_t, 8> configured;
thread_local std::size_t configurations = 0;
thread_local bool bound = false;
thread_local cudaError_t last_error = cudaSuccess;

cudaError_t result(CUresult of_driver) {
  const auto error = static_cast<cudaError_t>(of_driver);
  if (error != cudaSuccess && error != cudaErrorNotReady) last_error = error;
  return error;
}

CUcontext primary(int device) {
  static std::mutex mutex;
  static std::array<CUcontext, 8> contexts{};
  const std::scoped_lock guard(mutex);
  if (contexts.at(device) == nullptr) cuDevicePrimaryCtxRetain(&contexts.at(device), device);
  return contexts.at(device);
}

CUresult start() {
  static const CUresult started = cuInit(0);
  return started;
}

/// Makes a call with the thread's device current, which creates its context.
template <typename Function, typename... Arguments>
cudaError_t call(Function function, Arguments... arguments) {
  if (start() != CUDA_SUCCESS) return result(start());
  if (!std::exchange(bound, true)) cuCtxSetCurrent(primary(current));
  return result(function(arguments...));
}

template <typename Function, typename... Arguments>
cudaError_t without_context(Function function, Arguments... arguments) {
  return result(start() != CUDA_SUCCESS ? start() : function(arguments...));
}

CUdeviceptr address(const void* pointer) { return reinterpret_cast<CUdeviceptr>(pointer); }
CUdeviceptr* address_out(void** pointer) { return reinterpret_cast<CUdeviceptr*>(pointer); }

template <typename To, typename From>
To* as(From* pointer) {
  return reinterpret_cast<To*>(pointer);
}

CUresult not_supported() { return CUDA_ERROR_NOT_SUPPORTED; }

}  // namespace

extern "C" {

// Errors and devices

cudaError_t cudaGetLastError() { return std::exchange(last_error, cudaSuccess); }
cudaError_t cudaPeekAtLastError() { return last_error; }

const char* cudaGetErrorString(cudaError_t error) {
  const char* text = nullptr;
  cuGetErrorString(static_cast<CUresult>(error), &text);
  return text;
}
const char* cudaGetErrorName(cudaError_t error) { return cudaGetErrorString(error); }

cudaError_t cudaDriverGetVersion(int* version) { return result(cuDriverGetVersion(version)); }

cudaError_t cudaGetDriverEntryPointByVersion(const char* name, void** function, unsigned version,
                                             unsigned long long flags,
                                             cudaDriverEntryPointQueryResult* status) {
  start();
  cuGetProcAddress(name, function, static_cast<int>(version), flags, nullptr);
  if (*function == nullptr) *function = reinterpret_cast<void*>(&not_supported);
  if (status != nullptr) *status = cudaDriverEntryPointSuccess;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int* count) { return without_context(cuDeviceGetCount, count); }

cudaError_t cudaGetDevice(int* device) {
  if (has_launched) standin::wipe_stack();  // Each of PyTorch's operators begins here.
  *device = current;
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int device) {
  int count = 0;
  if (cudaGetDeviceCount(&count) != cudaSuccess) return last_error;
  if (device < 0 || device >= count) return result(CUDA_ERROR_INVALID_DEVICE);
  current = device;
  return call(cuCtxSetCurrent, primary(device));
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr which, int device) {
  return without_context(cuDeviceGetAttribute, value, static_cast<CUdevice_attribute>(which),
                         device);
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device) {
  *properties = {};
  for (const auto& [value, which] : std::initializer_list<std::pair<int*, cudaDeviceAttr>>{
           {&properties->major, cudaDevAttrComputeCapabilityMajor},
           {&properties->warpSize, cudaDevAttrWarpSize},
           {&properties->multiProcessorCount, cudaDevAttrMultiProcessorCount},
           {&properties->maxThreadsPerBlock, cudaDevAttrMaxThreadsPerBlock},
           {&properties->maxThreadsPerMultiProcessor, cudaDevAttrMaxThreadsPerMultiProcessor},
           {&properties->maxGridSize[0], cudaDevAttrMaxGridDimX},
           {&properties->maxGridSize[1], cudaDevAttrMaxGridDimY},
           {&properties->maxGridSize[2], cudaDevAttrMaxGridDimZ}}) {
    if (cudaDeviceGetAttribute(value, which, device) != cudaSuccess) return last_error;
  }
  cuDeviceGetName(properties->name, sizeof properties->name, device);
  return result(cuDeviceTotalMem(&properties->totalGlobalMem, device));
}

cudaError_t cudaDeviceSynchronize() { return call(cuCtxSynchronize); }

cudaError_t cudaDeviceCanAccessPeer(int* can, int device, int peer) {
  return without_context(cuDeviceCanAccessPeer, can, device, peer);
}
cudaError_t cudaDeviceEnablePeerAccess(int peer, unsigned flags) {
  return call(cuCtxEnablePeerAccess, primary(peer), flags);
}

// Memory

cudaError_t cudaMemGetInfo(size_t* available, size_t* total) {
  return call(cuMemGetInfo, available, total);
}
cudaError_t cudaMalloc(void** block, size_t size) {
  return call(cuMemAlloc, address_out(block), size);
}
cudaError_t cudaFree(void* block) { return call(cuMemFree, address(block)); }
cudaError_t cudaHostAlloc(void** block, size_t size, unsigned flags) {
  return call(cuMemHostAlloc, block, size, flags);
}
cudaError_t cudaFreeHost(void* block) { return call(cuMemFreeHost, block); }
cudaError_t cudaHostRegister(void* block, size_t size, unsigned flags) {
  return call(cuMemHostRegister, block, size, flags);
}
cudaError_t cudaHostUnregister(void* block) { return call(cuMemHostUnregister, block); }

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* pointer) {
  *attributes = {};
  attributes->type = static_cast<cudaMemoryType>(standin_locate(pointer, &attributes->device));
  return cudaSuccess;
}

cudaError_t cudaMemcpy(void* to, const void* from, size_t size, cudaMemcpyKind) {
  return call(cuMemcpy, address(to), address(from), size);
}
cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t size, cudaMemcpyKind,
                            cudaStream_t stream) {
  return call(cuMemcpyAsync, address(to), address(from), size, stream);
}
cudaError_t cudaMemcpyPeerAsync(void* to, int to_device, const void* from, int from_device,
                                size_t size, cudaStream_t stream) {
  return call(cuMemcpyPeerAsync, address(to), primary(to_device), address(from),
              primary(from_device), size, stream);
}
cudaError_t cudaMemsetAsync(void* block, int value, size_t size, cudaStream_t stream) {
  return call(cuMemsetD8Async, address(block), static_cast<unsigned char>(value), size, stream);
}

cudaError_t cudaIpcGetMemHandle(cudaIpcMemHandle_t* handle, void* block) {
  return call(cuIpcGetMemHandle, as<CUipcMemHandle>(handle), address(block));
}
cudaError_t cudaIpcOpenMemHandle(void** block, cudaIpcMemHandle_t handle, unsigned flags) {
  return call(cuIpcOpenMemHandle, address_out(block), *as<CUipcMemHandle>(&handle), flags);
}
cudaError_t cudaIpcCloseMemHandle(void* block) { return call(cuIpcCloseMemHandle, address(block)); }

// The stream-ordered allocator, with no pool behind it: enough to rehearse a comparison with it.

cudaError_t cudaMallocAsync(void** block, size_t size, cudaStream_t) {
  cudaStreamCaptureMode mode = cudaStreamCaptureModeRelaxed;
  cudaThreadExchangeStreamCaptureMode(&mode);
  const cudaError_t error = cudaMalloc(block, size);
  cudaThreadExchangeStreamCaptureMode(&mode);
  return error;
}
/// What a capture frees stays for its graph.
cudaError_t cudaFreeAsync(void* block, cudaStream_t stream) {
  cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
  cudaStreamIsCapturing(stream, &status);
  return status == cudaStreamCaptureStatusNone ? cudaFree(block) : cudaSuccess;
}
cudaError_t cudaDeviceGetDefaultMemPool(cudaMemPool_t*, int) { return cudaSuccess; }
cudaError_t cudaMemPoolSetAttribute(cudaMemPool_t, cudaMemPoolAttr, void*) { return cudaSuccess; }
cudaError_t cudaMemPoolTrimTo(cudaMemPool_t, size_t) { return cudaSuccess; }
cudaError_t cudaMemPoolGetAttribute(cudaMemPool_t, cudaMemPoolAttr, void* value) {
  *static_cast<std::uint64_t*>(value) = standin_used(current);
  return cudaSuccess;
}
cudaError_t cudaDeviceGetGraphMemAttribute(int, cudaGraphMemAttributeType, void* value) {
  *static_cast<std::uint64_t*>(value) = 0;
  return cudaSuccess;
}
cudaError_t cudaDeviceSetGraphMemAttribute(int, cudaGraphMemAttributeType, void*) {
  return cudaSuccess;
}

// Streams and events

cudaError_t cudaDeviceGetStreamPriorityRange(int* least, int* greatest) {
  *least = 0;
  *greatest = -1;
  return cudaSuccess;
}
cudaError_t cudaStreamCreate(cudaStream_t* stream) { return call(cuStreamCreate, stream, 0); }
cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned flags) {
  return call(cuStreamCreate, stream, flags);
}
cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned flags, int priority) {
  return call(cuStreamCreateWithPriority, stream, flags, priority);
}
cudaError_t cudaStreamDestroy(cudaStream_t stream) { return call(cuStreamDestroy, stream); }
cudaError_t cudaStreamGetPriority(cudaStream_t stream, int* priority) {
  return call(cuStreamGetPriority, stream, priority);
}
cudaError_t cudaStreamQuery(cudaStream_t stream) { return call(cuStreamQuery, stream); }
cudaError_t cudaStreamSynchronize(cudaStream_t stream) { return call(cuStreamSynchronize, stream); }
cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned flags) {
  return call(cuStreamWaitEvent, stream, event, flags);
}
cudaError_t cudaLaunchHostFunc(cudaStream_t stream, cudaHostFn_t function, void* data) {
  return call(cuLaunchHostFunc, stream, function, data);
}

cudaError_t cudaEventCreate(cudaEvent_t* event) { return call(cuEventCreate, event, 0); }
cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned flags) {
  return call(cuEventCreate, event, flags);
}
cudaError_t cudaEventDestroy(cudaEvent_t event) { return call(cuEventDestroy, event); }
cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  return call(cuEventRecord, event, stream);
}
cudaError_t cudaEventRecordWithFlags(cudaEvent_t event, cudaStream_t stream, unsigned) {
  return cudaEventRecord(event, stream);
}
cudaError_t cudaEventQuery(cudaEvent_t event) { return call(cuEventQuery, event); }
cudaError_t cudaEventSynchronize(cudaEvent_t event) { return call(cuEventSynchronize, event); }
cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t first, cudaEvent_t second) {
  return call(cuEventElapsedTime, milliseconds, first, second);
}
cudaError_t cudaIpcGetEventHandle(cudaIpcEventHandle_t* handle, cudaEvent_t event) {
  return call(cuIpcGetEventHandle, as<CUipcEventHandle>(handle), event);
}
cudaError_t cudaIpcOpenEventHandle(cudaEvent_t* event, cudaIpcEventHandle_t handle) {
  return call(cuIpcOpenEventHandle, event, *as<CUipcEventHandle>(&handle));
}

// Graphs

cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode* mode) {
  return result(cuThreadExchangeStreamCaptureMode(as<CUstreamCaptureMode>(mode)));
}
cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode mode) {
  return call(cuStreamBeginCapture, stream, static_cast<CUstreamCaptureMode>(mode));
}
cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  return call(cuStreamEndCapture, stream, graph);
}
cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus* status) {
  return call(cuStreamIsCapturing, stream, as<CUstreamCaptureStatus>(status));
}
cudaError_t cudaStreamGetCaptureInfo(cudaStream_t stream, cudaStreamCaptureStatus* status,
                                     unsigned long long* id, cudaGraph_t* graph,
                                     const cudaGraphNode_t** nodes, const cudaGraphEdgeData** edges,
                                     size_t* count) {
  return call(cuStreamGetCaptureInfo, stream, as<CUstreamCaptureStatus>(status), as<cuuint64_t>(id),
              graph, nodes, as<const CUgraphEdgeData*>(edges), count);
}
cudaError_t cudaGraphGetNodes(cudaGraph_t graph, cudaGraphNode_t* nodes, size_t* count) {
  return call(cuGraphGetNodes, graph, nodes, count);
}
cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* executable, cudaGraph_t graph,
                                          unsigned long long flags) {
  return call(cuGraphInstantiateWithFlags, executable, graph, flags);
}
cudaError_t cudaGraphInstantiate(cudaGraphExec_t* executable, cudaGraph_t graph,
                                 unsigned long long flags) {
  return cudaGraphInstantiateWithFlags(executable, graph, flags);
}
cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t stream) {
  return call(cuGraphLaunch, executable, stream);
}
cudaError_t cudaGraphDestroy(cudaGraph_t graph) { return call(cuGraphDestroy, graph); }
cudaError_t cudaGraphExecDestroy(cudaGraphExec_t executable) {
  return call(cuGraphExecDestroy, executable);
}

// Kernels

void** __cudaRegisterFatBinary(void* binary) { return static_cast<void**>(binary); }
void __cudaRegisterFatBinaryEnd() {}
void __cudaUnregisterFatBinary() {}
void __cudaRegisterVar() {}
void __cudaRegisterFunction(const void* binary, const void* function, char*, const char* name) {
  standin::register_kernel(function, binary, name);
}

cudaError_t __cudaPushCallConfiguration(dim3, dim3, size_t, cudaStream_t stream) {
  configured.at(configurations++) = stream;
  return cudaSuccess;
}
cudaError_t __cudaPopCallConfiguration(dim3*, dim3*, size_t*, cudaStream_t* stream) {
  *stream = configured.at(--configurations);
  return cudaSuccess;
}
cudaError_t __cudaGetKernel(const void** kernel, const void* function) {
  *kernel = function;
  return cudaSuccess;
}

cudaError_t cudaLaunchKernel(const void* function, dim3, dim3, void** arguments, size_t,
                             cudaStream_t stream) {
  has_launched = true;
  return call(
      [&] { return static_cast<CUresult>(standin::launch_kernel(function, arguments, stream)); });
}
cudaError_t __cudaLaunchKernel(const void* kernel, dim3 grid, dim3 block, void** arguments,
                               size_t shared, cudaStream_t stream) {
  return cudaLaunchKernel(kernel, grid, block, arguments, shared, stream);
}
cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t* how, const void* function,
                                void** arguments) {
  return cudaLaunchKernel(function, how->gridDim, how->blockDim, arguments, 0, how->stream);
}
}
// NOLINTEND(readability-*, bugprone-reserved-identifier)
