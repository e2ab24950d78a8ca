/*
 * The part of the CUDA driver's ABI that the library uses, declared here so that building needs
 * no toolkit. Each function is named by its exported symbol, whose suffix is its version.
 */
#ifndef SN_MEMORY_CUDA_API_H
#define SN_MEMORY_CUDA_API_H

#include <stddef.h>
#include <stdint.h>

enum {
    SN_CU_SUCCESS = 0,
    SN_CU_ERROR_OUT_OF_MEMORY = 2,
    SN_CU_ERROR_NOT_INITIALIZED = 3,
    SN_CU_ERROR_STUB_LIBRARY = 34,
    SN_CU_ERROR_NO_DEVICE = 100,
    SN_CU_STREAM_CAPTURE_MODE_RELAXED = 2,
    SN_CU_POINTER_ATTRIBUTE_MEMORY_TYPE = 2,
    SN_CU_POINTER_ATTRIBUTE_IS_MANAGED = 8,
    SN_CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL = 9,
    SN_CU_POINTER_ATTRIBUTE_RANGE_START_ADDR = 11,
    SN_CU_POINTER_ATTRIBUTE_RANGE_SIZE = 12,
    SN_CU_MEMORYTYPE_DEVICE = 2,
    SN_CU_MEMORYTYPE_UNIFIED = 4,
    SN_CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED = 124,
    SN_CU_STREAM_NON_BLOCKING = 1,
    SN_CU_EVENT_DISABLE_TIMING = 2,
    SN_CU_MEM_ALLOCATION_TYPE_PINNED = 1,
    SN_CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR = 1,
    SN_CU_MEM_LOCATION_TYPE_DEVICE = 1,
    SN_CU_MEM_ACCESS_FLAGS_PROT_READ = 1,
    SN_CU_MEM_ACCESS_FLAGS_PROT_READWRITE = 3,
    SN_CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD = 1
};

/* CUdeviceptr and CUmemGenericAllocationHandle. */
typedef unsigned long long sn_cu_address, sn_cu_memory;
typedef struct CUctx_st *sn_cu_context;
typedef struct CUstream_st *sn_cu_stream;
typedef struct CUevent_st *sn_cu_event;

/* CUmemAllocationProp and CUmemAccessDesc. */
struct sn_cu_properties {
    unsigned type, handle_types, location_type;
    int location;
    uint64_t unused[2];
};

struct sn_cu_access {
    unsigned location_type;
    int location;
    unsigned flags;
};

/* CUDA_MEMCPY2D, whose two sides have the same fields. */
struct sn_cu_side {
    size_t x, y;
    unsigned memory_type;
    void *host;
    sn_cu_address device;
    void *array;
    size_t pitch;
};

struct sn_cu_copy_2d {
    struct sn_cu_side from, to;
    size_t width, height;
};

/* Each returns a CUresult. */
#define SN_CU_FUNCTIONS(X)                                                                         \
    X(cuGetErrorString, (unsigned, const char **))                                                 \
    X(cuPointerGetAttributes, (unsigned, unsigned *, void **, sn_cu_address))                      \
    X(cuDeviceGet, (int *, int))                                                                   \
    X(cuDeviceGetAttribute, (int *, unsigned, int))                                                \
    X(cuDeviceGetPCIBusId, (char *, int, int))                                                     \
    X(cuCtxGetDevice, (int *))                                                                     \
    X(cuDevicePrimaryCtxRetain, (sn_cu_context *, int))                                            \
    X(cuDevicePrimaryCtxRelease_v2, (int))                                                         \
    X(cuCtxPushCurrent_v2, (sn_cu_context))                                                        \
    X(cuCtxPopCurrent_v2, (sn_cu_context *))                                                       \
    X(cuThreadExchangeStreamCaptureMode, (unsigned *))                                             \
    X(cuStreamCreate, (sn_cu_stream *, unsigned))                                                  \
    X(cuStreamSynchronize, (sn_cu_stream))                                                         \
    X(cuStreamDestroy_v2, (sn_cu_stream))                                                          \
    X(cuEventCreate, (sn_cu_event *, unsigned))                                                    \
    X(cuEventRecord, (sn_cu_event, sn_cu_stream))                                                  \
    X(cuEventSynchronize, (sn_cu_event))                                                           \
    X(cuEventDestroy_v2, (sn_cu_event))                                                            \
    X(cuMemHostAlloc, (void **, size_t, unsigned))                                                 \
    X(cuMemFreeHost, (void *))                                                                     \
    X(cuMemcpyAsync, (sn_cu_address, sn_cu_address, size_t, sn_cu_stream))                         \
    X(cuMemcpy2DAsync_v2, (const struct sn_cu_copy_2d *, sn_cu_stream))                            \
    X(cuMemsetD8Async, (sn_cu_address, unsigned char, size_t, sn_cu_stream))                       \
    X(cuMemCreate, (sn_cu_memory *, size_t, const struct sn_cu_properties *, unsigned long long))  \
    X(cuMemRelease, (sn_cu_memory))                                                                \
    X(cuMemExportToShareableHandle, (void *, sn_cu_memory, unsigned, unsigned long long))          \
    X(cuMemImportFromShareableHandle, (sn_cu_memory *, void *, unsigned))                          \
    X(cuMemAddressReserve, (sn_cu_address *, size_t, size_t, sn_cu_address, unsigned long long))   \
    X(cuMemAddressFree, (sn_cu_address, size_t))                                                   \
    X(cuMemMap, (sn_cu_address, size_t, size_t, sn_cu_memory, unsigned long long))                 \
    X(cuMemUnmap, (sn_cu_address, size_t))                                                         \
    X(cuMemSetAccess, (sn_cu_address, size_t, const struct sn_cu_access *, size_t))

/* Drivers before CUDA 11.7 lack this. */
#define SN_CU_OPTIONAL_FUNCTIONS(X)                                                                \
    X(cuMemGetHandleForAddressRange, (void *, sn_cu_address, size_t, unsigned, unsigned long long))

#endif
