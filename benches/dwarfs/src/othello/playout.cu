// A game for each thread. It must play exactly the games that playout.rs does.

typedef unsigned long long u64;

struct Board {
    u64 mover, other;
};

// Steps of 1, 7, 8 and 9 go along the four lines through a square; negative ones go back.
__device__ __forceinline__ u64 shifted(u64 bits, int step) {
    return step > 0 ? bits << step : bits >> -step;
}

// The runs of the other side's discs that start next to a square of `from`.
__device__ __forceinline__ u64 runs(u64 from, u64 other, int step) {
    u64 discs = step == 8 || step == -8 ? other : other & 0x7e7e7e7e7e7e7e7eULL;
    u64 pairs = discs & shifted(discs, step);
    u64 run = discs & shifted(from, step);
    run |= discs & shifted(run, step);
    run |= pairs & shifted(run, 2 * step);
    return run | (pairs & shifted(run, 2 * step));
}

__device__ __forceinline__ int step_of(int direction) {
    int step = direction < 2 ? 1 : 6 + direction / 2;
    return direction % 2 ? -step : step;
}

__device__ u64 moves_of(Board board) {
    u64 ends = 0;
#pragma unroll
    for (int direction = 0; direction < 8; direction++) {
        int step = step_of(direction);
        ends |= shifted(runs(board.mover, board.other, step), step);
    }
    return ends & ~(board.mover | board.other);
}

// No square at all is a pass.
__device__ Board play(Board board, u64 square) {
    u64 flipped = 0;
#pragma unroll
    for (int direction = 0; direction < 8; direction++) {
        int step = step_of(direction);
        u64 run = runs(square, board.other, step);
        flipped |= shifted(run, step) & board.mover ? run : 0;
    }
    return Board{board.other ^ flipped, board.mover | flipped | square};
}

__device__ u64 mix(u64 bits) {
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9ULL;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111ebULL;
    return bits ^ bits >> 31;
}

// Black moves first, and White is the mover of the result.
__device__ Board finish(Board board, u64 key) {
    for (bool white_moves = false, has_passed = false;; white_moves = !white_moves) {
        u64 moves = moves_of(board);
        if (moves) {
            key += 0x9e3779b97f4a7c15ULL;
            unsigned skipped = __umulhi((unsigned)(mix(key) >> 32), (unsigned)__popcll(moves));
            for (; skipped; skipped--) moves &= moves - 1;
        } else if (has_passed) {
            return white_moves ? board : Board{board.other, board.mover};
        }
        has_passed = !moves;
        board = play(board, moves & (0 - moves));
    }
}

extern "C" __global__ void playouts(u64 white, u64 black, u64 seed, u64 first, u64 end,
                                    u64 audit_every, const u64 *choices, unsigned choice_count,
                                    u64 *scores) {
    u64 threads = (u64)gridDim.x * blockDim.x;
    u64 number = first + (u64)blockIdx.x * blockDim.x + threadIdx.x;
    for (; number < end; number += threads) {
        unsigned choice = number % choice_count;
        Board last = finish(play(Board{white, black}, choices[choice]), mix(mix(seed) ^ number));
        int lead = __popcll(last.mover) - __popcll(last.other);
        unsigned outcome = (lead >= 0) + (lead > 0);
        atomicAdd(&scores[3 * choice + outcome], 1ULL);
        if (number % audit_every == 0) {
            atomicAdd(&scores[3 * choice_count], mix(mix(last.mover) ^ last.other) + outcome);
        }
    }
}
