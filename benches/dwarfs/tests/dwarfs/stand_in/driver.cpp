// The calls to NVIDIA's driver and cuBLAS that fabric-dwarfs makes, carried out on the host.
// STAND_IN_GPUS says how many GPUs there are. With STAND_IN_FAULT, every download is wrong.
// STAND_IN_BUSY is a GPU that cannot be opened. STAND_IN_REFUSES names a call that fails as it does
// when a library is too new for the driver or the GPU.

#include <ucontext.h>

#include <cstdlib>
#include <cstring>
#include <map>
#include <string>

#include "device.h"

thread_local Dimension threadIdx, blockIdx, blockDim, gridDim;

namespace {

enum Status {
    SUCCESS = 0,
    INVALID_VALUE = 1,
    BLAS_NOT_INITIALIZED = 1,
    BLAS_ARCH_MISMATCH = 8,
    DEVICE_UNAVAILABLE = 46,
    NO_DEVICE = 100,
    NO_CONTEXT = 201,
    UNSUPPORTED_PTX_VERSION = 222,
    NOT_FOUND = 500,
};
constexpr int MULTIPROCESSOR_COUNT = 16;
constexpr unsigned MAX_BLOCK = 1024;
constexpr std::size_t STACK_BYTES = 64 << 10;

struct Fiber {
    ucontext_t context;
    bool ended;
    char stack[STACK_BYTES];
};

thread_local void *current_context;
thread_local ucontext_t scheduler;
thread_local Fiber *fibers;
thread_local Entry running_kernel;
thread_local void **running_arguments;

std::map<std::string, Entry> &kernels() {
    static std::map<std::string, Entry> all;
    return all;
}

int gpus() { return std::atoi(std::getenv("STAND_IN_GPUS")); }

bool is_set_to(const char *variable, const std::string &value) {
    return std::getenv(variable) && value == std::getenv(variable);
}

bool refuses(const char *call) { return is_set_to("STAND_IN_REFUSES", call); }

Status in_context() { return current_context ? SUCCESS : NO_CONTEXT; }

template <typename T> Status give(T *place, T value) {
    *place = value;
    return SUCCESS;
}

Status give_handle(void **place) { return give<void *>(place, &kernels()); }

void run_thread() {
    running_kernel(running_arguments);
    fibers[threadIdx.x].ended = true;
}

// Each thread in turn runs up to its next __syncthreads, until all have ended.
void run_block() {
    for (Fiber *fiber = fibers; fiber < fibers + blockDim.x; fiber++) {
        getcontext(&fiber->context);
        fiber->context.uc_stack = {fiber->stack, 0, STACK_BYTES};
        fiber->context.uc_link = &scheduler;
        fiber->ended = false;
        makecontext(&fiber->context, run_thread, 0);
    }
    for (bool any_ran = true; std::exchange(any_ran, false);) {
        for (threadIdx.x = 0; threadIdx.x < blockDim.x; threadIdx.x++) {
            if (fibers[threadIdx.x].ended) continue;
            swapcontext(&scheduler, &fibers[threadIdx.x].context);
            any_ran = true;
        }
    }
}

}  // namespace

bool enrol(const char *name, Entry entry) { return kernels().emplace(name, entry).second; }

void __syncthreads() { swapcontext(&fibers[threadIdx.x].context, &scheduler); }

extern "C" {

int cuInit() { return gpus() ? SUCCESS : NO_DEVICE; }
int cuGetErrorString(int, const char **text) { return give(text, "refused by the stand-in"); }
int cuGetErrorName(int, const char **text) { return give(text, "CUDA_ERROR"); }
int cuDeviceGetCount(int *count) { return give(count, gpus()); }
int cuDeviceGet(int *device, int number) { return number < gpus() ? give(device, number) : INVALID_VALUE; }
int cuDeviceGetAttribute(int *value, int which) { return give(value, which == MULTIPROCESSOR_COUNT ? 2 : 0); }
int cuDevicePrimaryCtxRelease_v2() { return SUCCESS; }
int cuCtxGetCurrent(void **context) { return give(context, current_context); }
int cuCtxSetCurrent(void *context) { return give(&current_context, context); }
int cuEventCreate(void **event) { return give_handle(event); }
int cuEventRecord() { return in_context(); }
int cuEventDestroy_v2() { return SUCCESS; }
int cuStreamSynchronize() { return in_context(); }
int cuModuleUnload() { return SUCCESS; }

int cuDevicePrimaryCtxRetain(void **context, int device) {
    return is_set_to("STAND_IN_BUSY", std::to_string(device)) ? DEVICE_UNAVAILABLE : give_handle(context);
}

int cuMemAlloc_v2(void **memory, std::size_t bytes) {
    return bytes ? give(memory, std::memset(std::malloc(bytes), 0xa5, bytes)) : INVALID_VALUE;
}

int cuMemFree_v2(void *memory) {
    std::free(memory);
    return in_context();
}

int cuMemsetD8Async(void *memory, unsigned char value, std::size_t bytes) {
    std::memset(memory, value, bytes);
    return in_context();
}

int cuMemcpyHtoDAsync_v2(void *to, const void *from, std::size_t bytes) {
    std::memcpy(to, from, bytes);
    return in_context();
}

int cuMemcpyDtoHAsync_v2(char *to, const void *from, std::size_t bytes) {
    std::memcpy(to, from, bytes);
    if (std::getenv("STAND_IN_FAULT")) to[3] ^= 0x40;
    return in_context();
}

int cuModuleLoadData(void **module, const char *ptx) {
    return refuses(__func__) ? UNSUPPORTED_PTX_VERSION : give<void *>(module, new std::string(ptx));
}

// NVRTC's output must have the kernel too.
int cuModuleGetFunction(Entry *function, const std::string *ptx, const char *name) {
    bool is_compiled = ptx->find(".entry " + std::string(name) + "(") != std::string::npos;
    return is_compiled && kernels().count(name) ? give(function, kernels().at(name)) : NOT_FOUND;
}

int cuLaunchKernel(Entry kernel, unsigned blocks, unsigned, unsigned, unsigned threads, unsigned,
                   unsigned, unsigned, void *, void **arguments) {
    if (!blocks || !threads || threads > MAX_BLOCK) return INVALID_VALUE;
    gridDim = {blocks};
    blockDim = {threads};
    running_kernel = kernel;
    running_arguments = arguments;
    fibers = new Fiber[threads];
    for (blockIdx.x = 0; blockIdx.x < blocks; blockIdx.x++) run_block();
    delete[] fibers;
    return in_context();
}

int cublasCreate_v2(void **handle) { return refuses(__func__) ? BLAS_NOT_INITIALIZED : give_handle(handle); }
int cublasDestroy_v2() { return SUCCESS; }
int cublasSetStream_v2() { return SUCCESS; }

// Column-major, as in BLAS.
int cublasSgemm_v2(void *, int transpose_a, int transpose_b, int m, int n, int k, const float *alpha,
                   const float *a, int lda, const float *b, int ldb, const float *beta, float *c, int ldc) {
    if (refuses(__func__)) return BLAS_ARCH_MISMATCH;
    if (transpose_a || transpose_b || lda < m || ldb < k || ldc < m) return INVALID_VALUE;
    for (int column = 0; column < n; column++) {
        for (int row = 0; row < m; row++) {
            float sum = 0;
            for (int step = 0; step < k; step++) sum += a[row + step * lda] * b[step + column * ldb];
            c[row + column * ldc] = *alpha * sum + *beta * c[row + column * ldc];
        }
    }
    return SUCCESS;
}
}
