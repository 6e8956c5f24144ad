//! The sieve's settings for each size of number.

/// Primes are tested for dividing a value this many at a time, so the base holds a multiple of it.
pub const LANES: usize = 32;
/// The bytes sieved at once with the smaller primes: what every level 1 data cache holds.
pub const BLOCK: usize = 1 << 15;
/// Bits granted on the second look for what the sieve misses: twos, prime powers and rounding.
pub const SLACK: u32 = 5;

#[derive(Clone, Copy, Debug)]
pub struct Parameters {
    /// Odd primes in the factor base.
    pub primes: usize,
    /// How many of the smallest, at most `LANES`, are not sieved with: they cost most and tell least.
    pub unsieved: usize,
    /// Positions sieved for each polynomial.
    pub interval: usize,
    /// A large prime is at most this many times the largest prime of the base.
    pub large_multiple: u64,
    /// Whether a relation may hold two large primes.
    pub two_large: bool,
    /// Bits by which a position may fall short in the sieve and still get a second look.
    pub allowance: u32,
}

/// Bits of the number, primes, unsieved primes, interval in KiB, large multiple, allowance.
const TABLE: [[usize; 6]; 15] = [
    [64, 64, 4, 4, 10, 4],
    [80, 96, 4, 8, 20, 4],
    [100, 160, 8, 16, 30, 6],
    [120, 352, 16, 32, 40, 10],
    [140, 640, 32, 32, 50, 20],
    [160, 1300, 32, 32, 60, 24],
    [180, 2400, 32, 64, 80, 26],
    [200, 4200, 32, 64, 100, 28],
    [220, 9000, 32, 128, 100, 28],
    [240, 17000, 32, 256, 100, 28],
    [260, 32000, 32, 384, 100, 28],
    [280, 46000, 32, 512, 100, 20],
    [300, 66000, 32, 512, 100, 20],
    [320, 90000, 32, 512, 110, 20],
    [340, 120000, 32, 512, 120, 20],
];
const TWO_LARGE_FROM_BITS: usize = 270;

impl Parameters {
    pub fn for_bits(bits: u64) -> Self {
        let bits = (bits as usize).clamp(TABLE[0][0], TABLE[TABLE.len() - 1][0]);
        let next = TABLE.partition_point(|row| row[0] < bits).max(1);
        let (low, high) = (TABLE[next - 1], TABLE[next]);
        let (below, above) = (bits - low[0], high[0] - bits);
        let between =
            |column: usize| (low[column] * above + high[column] * below) / (below + above);
        let nearest = if below < above { low } else { high };
        Self {
            primes: between(1).next_multiple_of(LANES),
            unsieved: nearest[2],
            interval: nearest[3] << 10,
            large_multiple: between(4) as u64,
            two_large: bits >= TWO_LARGE_FROM_BITS,
            allowance: nearest[5] as u32,
        }
    }
}
