//! The sieve's innermost loop, and its only unsafe code.
#![allow(unsafe_code)]

/// Bytes after a stretch that take the additions which miss it. Spreading those over many bytes
/// keeps each from waiting for the one before.
pub const SPILL: usize = 64;

/// Consecutive primes, with the next two positions that each divides.
pub struct PrimeRun<'a> {
    pub primes: &'a [u32],
    pub logs: &'a [u8],
    pub positions: [&'a mut [u32]; 2],
}

/// Adds each prime's logarithm at its positions in `bytes`, short of the last `SPILL`, and makes
/// the positions count from that end. Each root must hit either `hits` times or once more: a loop
/// whose length is the same from prime to prime costs no mispredicted branch.
#[inline(always)]
pub fn add_logs(bytes: &mut [u8], run: PrimeRun<'_>, hits: u32) {
    let length = bytes.len().checked_sub(SPILL).expect("room for the spill");
    let [firsts, seconds] = run.positions;
    let each = (run.primes.iter().zip(run.logs)).zip(firsts.iter_mut().zip(seconds));
    for (i, ((&p, &log), (first, second))) in each.enumerate() {
        let (p, mut a, mut b) = (p as usize, *first as usize, *second as usize);
        assert!(a < p && b < p && p as u64 * u64::from(hits) <= length as u64);
        let mut add = |position: usize| {
            // SAFETY: the loop's positions are below hits × p, which was just checked to be within
            // `length`, and the last two are capped at less than `length + SPILL`.
            let byte = unsafe { bytes.get_unchecked_mut(position) };
            *byte = byte.wrapping_add(log);
        };
        for _ in 0..hits {
            add(a);
            add(b);
            a += p;
            b += p;
        }
        let spill = length + i % SPILL;
        add(a.min(spill));
        add(b.min(spill));
        let next = |position: usize| {
            let beyond = position.wrapping_sub(length);
            beyond.min(beyond.wrapping_add(p)) as u32
        };
        (*first, *second) = (next(a), next(b));
    }
}
