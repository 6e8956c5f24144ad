// Sieves a family of polynomials, one per block at a time, and lists for each promising position
// the primes that divide its value. It picks the same positions as cpu.rs.

namespace sieve {

constexpr unsigned SEGMENT = 1 << 15;
constexpr unsigned MAX_POSITIONS = 512;
constexpr unsigned MAX_DIVISORS = 37;

struct Shape {
    double curvature, depth;
    unsigned primes, unsieved, interval, signs, starting_byte, capacity;
};

struct Candidate {
    unsigned member, position, count, divisors[MAX_DIVISORS];
};

// One polynomial, as all the threads of a block see it. Each thread takes every blockDim-th prime.
struct Polynomial {
    Shape shape;
    const unsigned *primes, *inverses, *quotients;
    const unsigned char *logs;
    unsigned *firsts, *seconds;

    __device__ void find_roots(unsigned member, const unsigned *roots, const unsigned *shifts) {
        for (unsigned i = threadIdx.x; i < shape.primes; i += blockDim.x) {
            unsigned shift = 0;
            for (unsigned sign = 0; sign < shape.signs; sign++)
                if (member >> sign & 1) shift += shifts[sign * shape.primes + i];
            firsts[i] = (roots[i] + shift) % primes[i];
            seconds[i] = (roots[shape.primes + i] + shift) % primes[i];
        }
    }

    // Atomics work on words, so each holds four positions.
    __device__ void add_logs(unsigned *words, unsigned start, unsigned length) const {
        for (unsigned i = shape.unsieved + threadIdx.x; i < shape.primes; i += blockDim.x) {
            const unsigned p = primes[i], log = logs[i], passed = start % p;
            const unsigned roots[2] = {firsts[i], seconds[i]};
            for (unsigned root : roots)
                for (unsigned at = root - passed + (root < passed ? p : 0); at < length; at += p)
                    atomicAdd(&words[at / 4], log << at % 4 * 8);
        }
    }

    __device__ bool divides(unsigned i, unsigned position) const {
        const unsigned ahead = position + primes[i];
        return min((ahead - firsts[i]) * inverses[i], (ahead - seconds[i]) * inverses[i]) <= quotients[i];
    }

    __device__ bool is_promising(unsigned position, unsigned byte) const {
        if (byte < 128) return false;
        unsigned bits = byte - 128;
        for (unsigned i = 0; i < shape.unsieved; i++)
            if (divides(i, position)) bits += logs[i];
        const double x = (double)position - shape.interval / 2;
        const double size = shape.curvature * x * x - shape.depth;
        return (size < 0 ? -size : size) <= (double)(1ull << min(bits, 63u));
    }

    __device__ void list_divisors(Candidate &candidate, unsigned position) const {
        for (unsigned i = threadIdx.x; i < shape.primes; i += blockDim.x) {
            if (!divides(i, position)) continue;
            const unsigned slot = atomicAdd(&candidate.count, 1u);
            if (slot < MAX_DIVISORS) candidate.divisors[slot] = i;
        }
    }
};

} // namespace sieve

// `base` holds the primes, their inverses and their quotients; `family` both roots of member 0 and
// then the shifts. `count` counts every candidate, also those past the capacity of `candidates`.
extern "C" __global__ void sieve_family(const sieve::Shape *given_shape, const unsigned *base,
                                        const unsigned char *logs, const unsigned *family,
                                        unsigned *scratch, unsigned *count,
                                        sieve::Candidate *candidates) {
    using namespace sieve;
    __shared__ unsigned words[SEGMENT / 4], positions[MAX_POSITIONS], promising, first_slot;
    const Shape shape = *given_shape;
    const unsigned primes = shape.primes, length = min(shape.interval, SEGMENT);
    unsigned *roots = scratch + 2 * primes * blockIdx.x;
    Polynomial polynomial = {shape, base, base + primes, base + 2 * primes, logs, roots, roots + primes};

    for (unsigned member = blockIdx.x; member < 1u << shape.signs; member += gridDim.x) {
        if (threadIdx.x == 0) promising = 0;
        polynomial.find_roots(member, family, family + 2 * primes);
        for (unsigned start = 0; start < shape.interval; start += length) {
            // A thread fills the words that it has just scanned, so no barrier is needed between.
            for (unsigned word = threadIdx.x; word < length / 4; word += blockDim.x)
                words[word] = shape.starting_byte * 0x01010101u;
            __syncthreads();
            polynomial.add_logs(words, start, length);
            __syncthreads();
            for (unsigned word = threadIdx.x; word < length / 4; word += blockDim.x) {
                if ((words[word] & 0x80808080u) == 0) continue;
                for (unsigned byte = 0; byte < 4; byte++) {
                    const unsigned position = start + 4 * word + byte;
                    if (!polynomial.is_promising(position, words[word] >> 8 * byte & 255)) continue;
                    const unsigned slot = atomicAdd(&promising, 1u);
                    if (slot < MAX_POSITIONS) positions[slot] = position;
                }
            }
        }
        __syncthreads();
        const unsigned kept = min(promising, MAX_POSITIONS);
        if (threadIdx.x == 0) first_slot = atomicAdd(count, kept);
        __syncthreads();
        for (unsigned k = 0; k < kept && first_slot + k < shape.capacity; k++) {
            Candidate &candidate = candidates[first_slot + k];
            if (threadIdx.x == 0) {
                candidate.member = member;
                candidate.position = positions[k];
            }
            polynomial.list_divisors(candidate, positions[k]);
        }
        __syncthreads();
    }
}
