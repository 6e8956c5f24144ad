//! Run-length encoding of a list by rank. Every rank fetches such lists from the
//! launcher's store, and a host's ranks are usually consecutive and alike.

use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// Far more than any job has, and little enough to allocate.
const MOST_ITEMS: u64 = 1 << 26;

pub(super) fn serialize<T: PartialEq + Serialize, S: Serializer>(
    items: &[T],
    serializer: S,
) -> Result<S::Ok, S::Error> {
    let runs = items.chunk_by(T::eq).map(|run| (run.len() as u32, &run[0]));
    runs.collect::<Vec<_>>().serialize(serializer)
}

pub(super) fn deserialize<'de, T: Clone + Deserialize<'de>, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Vec<T>, D::Error> {
    let runs = Vec::<(u32, T)>::deserialize(deserializer)?;
    if runs.iter().map(|run| u64::from(run.0)).sum::<u64>() > MOST_ITEMS {
        return Err(D::Error::custom("too many ranks"));
    }
    let expand = |(count, item)| std::iter::repeat_n(item, count as usize);
    Ok(runs.into_iter().flat_map(expand).collect())
}
