// libcuda and libnccl for two GPUs, as little as lets the whole payload run through a real loader. The test puts
// NVIDIA's headers before it. Every pattern is all zeros, and large copies move nothing.
#include <stdio.h>
#include <sys/mman.h>

#define OK return CUDA_SUCCESS
#undef cuEventElapsedTime
typedef unsigned long long u64;
static const size_t GIB = 1ull << 30, SMALL = 1 << 20;
static const int SMS = 4;

static void* pages(size_t size) { return mmap(0, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0); }
static CUresult copy(void* to, const void* from, size_t size) { if (size <= SMALL) memcpy(to, from, size); OK; }

extern "C" {
CUresult cuInit(unsigned) { OK; }
CUresult cuDriverGetVersion(int* version) { *version = CUDA_VERSION; OK; }
CUresult cuDeviceGetCount(int* count) { *count = 2; OK; }
CUresult cuDeviceGet(CUdevice* device, int index) { *device = index; OK; }
CUresult cuDeviceGetName(char* name, int size, CUdevice) { snprintf(name, size, "Compiled GPU"); OK; }
CUresult cuDeviceGetPCIBusId(char* id, int size, CUdevice device) { snprintf(id, size, "0000:%02X:00.0", 0xE0 + device); OK; }
CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute which, CUdevice) {
    *value = which == CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT ? SMS : which == CU_DEVICE_ATTRIBUTE_INTEGRATED ? 0 : 9;
    OK;
}
CUresult cuDeviceCanAccessPeer(int* can, CUdevice, CUdevice) { *can = 1; OK; }
CUresult cuDevicePrimaryCtxSetFlags(CUdevice, unsigned) { OK; }
CUresult cuDevicePrimaryCtxRetain(CUcontext*, CUdevice) { OK; }
CUresult cuCtxSetCurrent(CUcontext) { OK; }
CUresult cuCtxSynchronize() { OK; }
CUresult cuModuleLoadData(CUmodule*, const void* ptx) { return strncmp((char*)ptx, ".version", 8) ? CUDA_ERROR_INVALID_PTX : CUDA_SUCCESS; }
CUresult cuModuleGetFunction(CUfunction* kernel, CUmodule, const char* name) { *kernel = (CUfunction)strdup(name); OK; }
CUresult cuFuncSetAttribute(CUfunction, CUfunction_attribute, int) { OK; }
CUresult cuStreamCreate(CUstream*, unsigned) { OK; }
CUresult cuEventCreate(CUevent*, unsigned) { OK; }
CUresult cuEventRecord(CUevent, CUstream) { OK; }
CUresult cuEventElapsedTime(float* milliseconds, CUevent, CUevent) { *milliseconds = 1; OK; }
CUresult cuMemGetInfo(size_t* free, size_t* total) { *free = *total = 6 * GIB; OK; }
CUresult cuMemAlloc(CUdeviceptr* address, size_t size) { *address = (CUdeviceptr)pages(size); OK; }
CUresult cuMemFree(CUdeviceptr) { OK; }
CUresult cuMemHostAlloc(void** address, size_t size, unsigned) { *address = pages(size); OK; }
CUresult cuMemsetD32(CUdeviceptr address, unsigned, size_t count) { madvise((void*)address, 4 * count, MADV_DONTNEED); OK; }
CUresult cuMemcpyDtoH(void* to, CUdeviceptr from, size_t size) { return copy(to, (void*)from, size); }
CUresult cuMemcpyHtoD(CUdeviceptr to, const void* from, size_t size) { return copy((void*)to, from, size); }
CUresult cuMemcpyDtoHAsync(void*, CUdeviceptr, size_t, CUstream) { OK; }
CUresult cuMemcpyHtoDAsync(CUdeviceptr, const void*, size_t, CUstream) { OK; }
CUresult cuMemcpyDtoDAsync(CUdeviceptr, CUdeviceptr, size_t, CUstream) { OK; }
CUresult cuIpcGetMemHandle(CUipcMemHandle* handle, CUdeviceptr) { handle->reserved[63] = 7; OK; }
CUresult cuIpcOpenMemHandle(CUdeviceptr*, CUipcMemHandle handle, unsigned) { return handle.reserved[63] == 7 ? CUDA_SUCCESS : CUDA_ERROR_INVALID_HANDLE; }
CUresult cuIpcCloseMemHandle(CUdeviceptr) { OK; }

CUresult cuLaunchKernel(CUfunction kernel, unsigned blocks, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, CUstream, void** arguments, void**) {
    u64* memory = *(u64**)arguments[0];
    if (!strcmp((char*)kernel, "verify")) {
        u64 count = *(u64*)arguments[1], *report = *(u64**)arguments[4];
        for (u64 i = count - 1024; i < count; i++)
            if (memory[2 * i]) report[++report[0]] = 16 * i;
    } else if (strcmp((char*)kernel, "fill"))
        for (int block = 0; block < blocks; block++) {
            memory[2 * block] = block == *(int*)arguments[3];
            memory[2 * block + 1] = block % SMS;
        }
    OK;
}

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) { id->internal[127] = 7; return ncclSuccess; }
ncclResult_t ncclCommInitRank(ncclComm_t*, int ranks, ncclUniqueId id, int rank) {
    printf("node:1:1 [0] NCCL WARN through C's own buffer\n");
    return id.internal[127] == 7 && rank < ranks ? ncclSuccess : ncclInvalidArgument;
}
ncclResult_t ncclAllReduce(const void*, void*, size_t, ncclDataType_t, ncclRedOp_t, ncclComm_t, cudaStream_t) { return ncclSuccess; }
ncclResult_t ncclCommDestroy(ncclComm_t) { return ncclSuccess; }
}
