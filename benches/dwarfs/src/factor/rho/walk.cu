// Pollard's rho, a walk for each thread. It takes the same steps as walk.rs, which replays a find.

namespace rho {

typedef unsigned long long Word;
constexpr int MAX_WORDS = 6;

struct Modulus {
    Word words[MAX_WORDS], inverse, length;
};

struct Walk {
    Word position[MAX_WORDS], anchor[MAX_WORDS], increment, steps;
};

// The low word of a * b + c + carry. The high word becomes the carry.
__device__ __forceinline__ Word wide(Word a, Word b, Word c, Word &carry) {
    Word low = a * b + c;
    Word high = __umul64hi(a, b) + (low < c);
    low += carry;
    carry = high + (low < carry);
    return low;
}

template <int L> struct Number {
    Word words[L];

    __device__ static Number load(const Word *from) {
        Number number;
        for (int i = 0; i < L; i++) number.words[i] = from[i];
        return number;
    }

    __device__ void store(Word *to) const {
        for (int i = 0; i < L; i++) to[i] = words[i];
    }

    __device__ bool equals(Word small) const {
        Word differences = words[0] ^ small;
        for (int i = 1; i < L; i++) differences |= words[i];
        return differences == 0;
    }

    __device__ Number minus(const Number &other, bool &borrow) const {
        Number difference;
        borrow = false;
        for (int i = 0; i < L; i++) {
            difference.words[i] = words[i] - other.words[i] - borrow;
            borrow = borrow ? words[i] <= other.words[i] : words[i] < other.words[i];
        }
        return difference;
    }

    __device__ Number distance(const Number &other, bool &is_smaller) const {
        bool unused;
        Number ahead = minus(other, is_smaller);
        return is_smaller ? other.minus(*this, unused) : ahead;
    }

    __device__ void halve() {
        for (int i = 0; i < L - 1; i++) words[i] = words[i] >> 1 | words[i + 1] << 63;
        words[L - 1] >>= 1;
    }
};

// (a * b + addend) / 2^(64 L) modulo n.
template <int L>
__device__ __forceinline__ Number<L> multiply_add(const Number<L> &a, const Number<L> &b,
                                                  Word addend, const Number<L> &n, Word inverse) {
    Number<L> sum = {{addend}};
    Word top = 0;
    for (int j = 0; j < L; j++) {
        Word carry = 0, reduction_carry = 0;
        Word low = wide(a.words[0], b.words[j], sum.words[0], carry);
        Word multiple = low * inverse;
        wide(n.words[0], multiple, low, reduction_carry);
        for (int i = 1; i < L; i++) {
            Word word = wide(a.words[i], b.words[j], sum.words[i], carry);
            sum.words[i - 1] = wide(n.words[i], multiple, word, reduction_carry);
        }
        sum.words[L - 1] = wide(top, 1, carry, reduction_carry);
        top = reduction_carry;
    }
    bool borrowed;
    Number<L> reduced = sum.minus(n, borrowed);
    return borrowed && top == 0 ? sum : reduced;
}

// Stein's binary gcd.
template <int L> __device__ bool are_coprime(Number<L> a, Number<L> odd) {
    for (; !a.equals(0); a.halve()) {
        if (a.words[0] & 1) {
            bool is_smaller;
            Number<L> distance = a.distance(odd, is_smaller);
            if (is_smaller) odd = a;
            a = distance;
        }
    }
    return odd.equals(1);
}

// Takes the steps, unless they reveal a common factor: then the walk is left as it was.
template <int L> __device__ bool advance(Walk &walk, const Modulus &modulus, Word steps) {
    const Number<L> n = Number<L>::load(modulus.words);
    const Word inverse = modulus.inverse, increment = walk.increment, end = walk.steps + steps;
    Number<L> position = Number<L>::load(walk.position), anchor = Number<L>::load(walk.anchor);
    Number<L> product = {{1}};
    for (Word step = walk.steps; step < end; step++) {
        if ((step & (step - 1)) == 0) anchor = position;
        position = multiply_add(position, position, increment, n, inverse);
        bool unused;
        product = multiply_add(product, position.distance(anchor, unused), 0, n, inverse);
    }
    if (!are_coprime(product, n)) return false;
    position.store(walk.position);
    anchor.store(walk.anchor);
    walk.steps = end;
    return true;
}

} // namespace rho

// Counts in `finds` the walks that reveal something, and copies the first of them to `found`.
extern "C" __global__ void rho_walk(const rho::Modulus *modulus, rho::Walk *walks, unsigned long long steps,
                                    unsigned *finds, rho::Walk *found) {
    rho::Walk &walk = walks[blockIdx.x * blockDim.x + threadIdx.x];
    bool advanced;
    switch (modulus->length) {
    case 1: advanced = rho::advance<1>(walk, *modulus, steps); break;
    case 2: advanced = rho::advance<2>(walk, *modulus, steps); break;
    case 3: advanced = rho::advance<3>(walk, *modulus, steps); break;
    case 4: advanced = rho::advance<4>(walk, *modulus, steps); break;
    case 5: advanced = rho::advance<5>(walk, *modulus, steps); break;
    default: advanced = rho::advance<rho::MAX_WORDS>(walk, *modulus, steps);
    }
    if (advanced) return;
    if (atomicAdd(finds, 1u) == 0) *found = walk;
    // It may have closed for good, so it starts afresh as another sequence.
    walk.increment = walk.increment / 2 + walk.position[0] / 2;
    walk.steps = 0;
}
