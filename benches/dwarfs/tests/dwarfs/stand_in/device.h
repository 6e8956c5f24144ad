// As much of CUDA C++ as the kernels use, for the host's compiler.
#pragma once

#include <cstddef>
#include <utility>

#define __global__
#define __device__
#define __constant__
#define __forceinline__ inline
#define __launch_bounds__(...)
// All threads of a block run on one thread of the host, one block after another.
#define __shared__ static thread_local

struct Dimension {
    unsigned x;
};
extern thread_local Dimension threadIdx, blockIdx, blockDim, gridDim;
void __syncthreads();

template <typename T> T min(T a, T b) { return a < b ? a : b; }
template <typename T> T max(T a, T b) { return a < b ? b : a; }
inline int __popc(unsigned bits) { return __builtin_popcount(bits); }
inline int __popcll(unsigned long long bits) { return __builtin_popcountll(bits); }
inline int __ffs(unsigned bits) { return __builtin_ffs(bits); }
inline int __ffsll(unsigned long long bits) { return __builtin_ffsll(bits); }
inline int __clz(unsigned bits) { return bits ? __builtin_clz(bits) : 32; }
inline int __clzll(unsigned long long bits) { return bits ? __builtin_clzll(bits) : 64; }
inline unsigned __umulhi(unsigned a, unsigned b) { return (unsigned long long)a * b >> 32; }
inline unsigned long long __umul64hi(unsigned long long a, unsigned long long b) {
    return (unsigned __int128)a * b >> 64;
}

// Threads take turns only at __syncthreads, so plain updates are atomic.
template <typename T, typename U> T atomicExch(T *word, U value) { return std::exchange(*word, value); }
template <typename T, typename U> T atomicAdd(T *word, U value) { return atomicExch(word, *word + value); }
template <typename T, typename U> T atomicOr(T *word, U value) { return atomicExch(word, *word | value); }
template <typename T, typename U> T atomicMin(T *word, U value) { return atomicExch(word, min<T>(*word, value)); }
template <typename T, typename U> T atomicMax(T *word, U value) { return atomicExch(word, max<T>(*word, value)); }
template <typename T, typename U> T atomicCAS(T *word, U expected, U value) {
    return atomicExch(word, *word == (T)expected ? (T)value : *word);
}

// A kernel as the driver calls it, with a pointer to each argument.
using Entry = void (*)(void **arguments);
bool enrol(const char *name, Entry entry);

template <typename... Parameters, std::size_t... Index>
void call(void (*kernel)(Parameters...), void **arguments, std::index_sequence<Index...>) {
    kernel(*static_cast<Parameters *>(arguments[Index])...);
}

template <typename... Parameters> void call(void (*kernel)(Parameters...), void **arguments) {
    call(kernel, arguments, std::index_sequence_for<Parameters...>());
}

#define ENROL(kernel) \
    static bool enrolled_##kernel = enrol(#kernel, [](void **arguments) { call(kernel, arguments); });
