/*
 * The driver's functions that this project calls, as X(name, suffix, parameter types...). Each
 * returns CUresult, and its symbol is the name with the suffix. All are in CUDA 12.4. These are the
 * symbols for which a null stream is the legacy default stream.
 */
#pragma once

#define CUDA_FUNCTIONS(X)                                                                        \
	X(cuInit, , unsigned)                                                                    \
	X(cuDriverGetVersion, , int *)                                                           \
	X(cuGetErrorName, , CUresult, const char **)                                             \
	X(cuGetErrorString, , CUresult, const char **)                                           \
	X(cuDeviceGet, , CUdevice *, int)                                                        \
	X(cuDeviceGetCount, , int *)                                                             \
	X(cuDeviceGetName, , char *, int, CUdevice)                                              \
	X(cuDeviceGetUuid, _v2, CUuuid *, CUdevice)                                              \
	X(cuDeviceGetPCIBusId, , char *, int, CUdevice)                                          \
	X(cuDeviceTotalMem, _v2, size_t *, CUdevice)                                             \
	X(cuDeviceGetAttribute, , int *, CUdevice_attribute, CUdevice)                           \
	X(cuDeviceCanAccessPeer, , int *, CUdevice, CUdevice)                                    \
	X(cuDevicePrimaryCtxRetain, , CUcontext *, CUdevice)                                     \
	X(cuDevicePrimaryCtxRelease, _v2, CUdevice)                                              \
	X(cuCtxPushCurrent, _v2, CUcontext)                                                      \
	X(cuCtxPopCurrent, _v2, CUcontext *)                                                     \
	X(cuCtxGetCurrent, , CUcontext *)                                                        \
	X(cuCtxSetCurrent, , CUcontext)                                                          \
	X(cuCtxGetDevice, , CUdevice *)                                                          \
	X(cuCtxSynchronize, , void)                                                              \
	X(cuCtxGetStreamPriorityRange, , int *, int *)                                           \
	X(cuMemGetInfo, _v2, size_t *, size_t *)                                                 \
	X(cuMemAlloc, _v2, CUdeviceptr *, size_t)                                                \
	X(cuMemAllocManaged, , CUdeviceptr *, size_t, unsigned)                                  \
	X(cuMemFree, _v2, CUdeviceptr)                                                           \
	X(cuMemHostAlloc, , void **, size_t, unsigned)                                           \
	X(cuMemFreeHost, , void *)                                                               \
	X(cuMemHostRegister, _v2, void *, size_t, unsigned)                                      \
	X(cuMemHostUnregister, , void *)                                                         \
	X(cuMemHostGetDevicePointer, _v2, CUdeviceptr *, void *, unsigned)                       \
	X(cuMemGetAllocationGranularity, , size_t *, const CUmemAllocationProp *,                \
	  CUmemAllocationGranularity_flags)                                                      \
	X(cuMemCreate, , CUmemGenericAllocationHandle *, size_t, const CUmemAllocationProp *,    \
	  unsigned long long)                                                                    \
	X(cuMemRelease, , CUmemGenericAllocationHandle)                                          \
	X(cuMemAddressReserve, , CUdeviceptr *, size_t, size_t, CUdeviceptr, unsigned long long) \
	X(cuMemAddressFree, , CUdeviceptr, size_t)                                               \
	X(cuMemMap, , CUdeviceptr, size_t, size_t, CUmemGenericAllocationHandle,                 \
	  unsigned long long)                                                                    \
	X(cuMemUnmap, , CUdeviceptr, size_t)                                                     \
	X(cuMemSetAccess, , CUdeviceptr, size_t, const CUmemAccessDesc *, size_t)                \
	X(cuMemExportToShareableHandle, , void *, CUmemGenericAllocationHandle,                  \
	  CUmemAllocationHandleType, unsigned long long)                                         \
	X(cuMemImportFromShareableHandle, , CUmemGenericAllocationHandle *, void *,              \
	  CUmemAllocationHandleType)                                                             \
	X(cuMemGetAllocationPropertiesFromHandle, , CUmemAllocationProp *,                       \
	  CUmemGenericAllocationHandle)                                                          \
	X(cuMemGetHandleForAddressRange, , void *, CUdeviceptr, size_t, CUmemRangeHandleType,    \
	  unsigned long long)                                                                    \
	X(cuPointerGetAttributes, , unsigned, CUpointer_attribute *, void **, CUdeviceptr)       \
	X(cuFlushGPUDirectRDMAWrites, , CUflushGPUDirectRDMAWritesTarget,                        \
	  CUflushGPUDirectRDMAWritesScope)                                                       \
	X(cuMemcpyAsync, , CUdeviceptr, CUdeviceptr, size_t, CUstream)                           \
	X(cuMemsetD8Async, , CUdeviceptr, unsigned char, size_t, CUstream)                       \
	X(cuStreamCreateWithPriority, , CUstream *, unsigned, int)                               \
	X(cuStreamDestroy, _v2, CUstream)                                                        \
	X(cuStreamQuery, , CUstream)                                                             \
	X(cuStreamSynchronize, , CUstream)                                                       \
	X(cuStreamGetCtx, , CUstream, CUcontext *)                                               \
	X(cuStreamGetId, , CUstream, unsigned long long *)                                       \
	X(cuStreamWaitEvent, , CUstream, CUevent, unsigned)                                      \
	X(cuStreamBatchMemOp, _v2, CUstream, unsigned, CUstreamBatchMemOpParams *, unsigned)     \
	X(cuStreamWaitValue32, _v2, CUstream, CUdeviceptr, uint32_t, unsigned)                   \
	X(cuStreamWaitValue64, _v2, CUstream, CUdeviceptr, uint64_t, unsigned)                   \
	X(cuStreamWriteValue32, _v2, CUstream, CUdeviceptr, uint32_t, unsigned)                  \
	X(cuStreamWriteValue64, _v2, CUstream, CUdeviceptr, uint64_t, unsigned)                  \
	X(cuLaunchHostFunc, , CUstream, CUhostFn, void *)                                        \
	X(cuEventCreate, , CUevent *, unsigned)                                                  \
	X(cuEventDestroy, _v2, CUevent)                                                          \
	X(cuEventRecord, , CUevent, CUstream)                                                    \
	X(cuEventQuery, , CUevent)                                                               \
	X(cuEventSynchronize, , CUevent)                                                         \
	X(cuEventElapsedTime, , float *, CUevent, CUevent)                                       \
	X(cuStreamBeginCapture, _v2, CUstream, CUstreamCaptureMode)                              \
	X(cuStreamEndCapture, , CUstream, CUgraph *)                                             \
	X(cuStreamIsCapturing, , CUstream, CUstreamCaptureStatus *)                              \
	X(cuStreamGetCaptureInfo, _v3, CUstream, CUstreamCaptureStatus *, uint64_t *, CUgraph *, \
	  const CUgraphNode **, const CUgraphEdgeData **, size_t *)                              \
	X(cuThreadExchangeStreamCaptureMode, , CUstreamCaptureMode *)                            \
	X(cuGraphInstantiateWithFlags, , CUgraphExec *, CUgraph, unsigned long long)             \
	X(cuGraphLaunch, , CUgraphExec, CUstream)                                                \
	X(cuGraphDestroy, , CUgraph)                                                             \
	X(cuGraphExecDestroy, , CUgraphExec)                                                     \
	X(cuUserObjectCreate, , CUuserObject *, void *, CUhostFn, unsigned, unsigned)            \
	X(cuUserObjectRelease, , CUuserObject, unsigned)                                         \
	X(cuGraphRetainUserObject, , CUgraph, CUuserObject, unsigned, unsigned)                  \
	X(cuModuleLoadData, , CUmodule *, const void *)                                          \
	X(cuModuleUnload, , CUmodule)                                                            \
	X(cuModuleGetFunction, , CUfunction *, CUmodule, const char *)                           \
	X(cuModuleGetFunctionCount, , unsigned *, CUmodule)                                      \
	X(cuModuleEnumerateFunctions, , CUfunction *, unsigned, CUmodule)                        \
	X(cuFuncGetName, , const char **, CUfunction)                                            \
	X(cuFuncGetParamInfo, , CUfunction, size_t, size_t *, size_t *)                          \
	X(cuFuncLoad, , CUfunction)                                                              \
	X(cuLaunchKernel, , CUfunction, unsigned, unsigned, unsigned, unsigned, unsigned,        \
	  unsigned, unsigned, CUstream, void **, void **)
