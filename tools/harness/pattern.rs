//! Seeded payloads for `--verify`: data that is stale, shifted or another's does not match.

/// Fills `bytes` with the pattern of `seed`.
pub fn fill(bytes: &mut [u8], seed: u64) {
    let mut words = fastrand::Rng::with_seed(seed);
    for chunk in bytes.chunks_mut(8) {
        chunk.copy_from_slice(&words.u64(..).to_le_bytes()[..chunk.len()]);
    }
}

/// The offset of the first byte that is not what [`fill`] writes for `seed`.
pub fn first_mismatch(bytes: &[u8], seed: u64) -> Option<usize> {
    let mut words = fastrand::Rng::with_seed(seed);
    bytes.chunks(8).enumerate().find_map(|(index, chunk)| {
        let expected = words.u64(..).to_le_bytes();
        let within = chunk.iter().zip(&expected).position(|(a, b)| a != b)?;
        Some(index * 8 + within)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wrong_byte_or_seed_is_found() {
        let mut bytes = [0; 29];
        fill(&mut bytes, 7);
        assert_eq!(first_mismatch(&bytes, 7), None);
        assert!(first_mismatch(&bytes, 8).is_some());
        bytes[27] ^= 1;
        assert_eq!(first_mismatch(&bytes, 7), Some(27));
    }
}
