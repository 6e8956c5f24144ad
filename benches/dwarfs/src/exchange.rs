//! Collectives on values of any size.

use anyhow::{Context, Result, anyhow};
use farside::Job;
use serde::{Serialize, de::DeserializeOwned};

/// Gives every rank the value of rank 0.
pub fn broadcast<T: Serialize + DeserializeOwned>(job: &Job, value: Option<T>) -> Result<T> {
    let bytes = job
        .world()
        .broadcast(0, &postcard::to_stdvec(&value)?)
        .wait()?;
    postcard::from_bytes::<Option<T>>(&bytes)?.context("rank 0 gave no value")
}

/// Gives every rank the values of all, in rank order.
pub fn all_gather<T: Serialize + DeserializeOwned>(job: &Job, value: &T) -> Result<Vec<T>> {
    let (world, mut bytes) = (job.world(), postcard::to_stdvec(value)?);
    let longest = world
        .all_reduce(&[bytes.len() as u64], farside::Reduction::max())
        .wait()?;
    let longest = longest[0].max(1) as usize;
    bytes.resize(longest, 0);
    let all = world.all_gather(&bytes).wait()?;
    Ok(all
        .chunks(longest)
        .map(postcard::from_bytes)
        .collect::<Result<_, _>>()?)
}

/// If a flag or file is of no use on any rank, ends all with the first such reason.
pub fn agree<T>(job: &Job, outcome: Result<T>) -> Result<T> {
    let reason = outcome.as_ref().err().map(|error| format!("{error:#}"));
    match all_gather(job, &reason)?.into_iter().flatten().next() {
        Some(reason) => Err(harness::refusal(anyhow!(reason))),
        None => outcome,
    }
}
