//! How ranks reach one decision through the launcher's store: a gather, then a broadcast.
//!
//! Each rank publishes a value or an error, and rank 0 reads them all and publishes the outcome.
//! So every rank takes the same steps and ends with the same result, whichever of them failed.

use farside_common::error::with_near_limit;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::bootstrap::Bootstrap;
use crate::{Error, Result};

/// Raise it with any change to what ranks say to each other, at start or in packets. It comes first
/// in every value, in a form that must never change.
const WIRE_VERSION: u32 = 8;
const SAME_BUILD: &str = "run the same build of the program on every host";

/// The variants of [`Error`] that keep their kind between ranks. Others become the last.
const ERROR_KINDS: [fn(String) -> Error; 6] = {
    use Error::{Invalid, Launch, Mismatch, Network, Setting, System};
    [Setting, Network, Mismatch, Invalid, Launch, System]
};

/// An [`Error`] on its way to other ranks: an index into [`ERROR_KINDS`], and its message.
#[derive(PartialEq, Serialize, Deserialize)]
struct SharedError(usize, String);

impl From<Error> for SharedError {
    fn from(error: Error) -> Self {
        let is_it = |kind: &fn(String) -> Error| kind(error.to_string()) == error;
        let kind = ERROR_KINDS.iter().position(is_it);
        Self(kind.unwrap_or(ERROR_KINDS.len() - 1), error.to_string())
    }
}

impl From<SharedError> for Error {
    fn from(SharedError(kind, message): SharedError) -> Self {
        ERROR_KINDS[kind.min(ERROR_KINDS.len() - 1)](message)
    }
}

/// One rank's part in a decision, or the name of its host and what went wrong there.
type Submission<T> = Result<T, (String, SharedError)>;

pub(super) struct Exchange {
    pub bootstrap: Bootstrap,
}

impl Exchange {
    pub(super) fn connect() -> Result<Self> {
        Bootstrap::connect().map(|bootstrap| Self { bootstrap })
    }

    pub(super) fn put(&mut self, key: &str, value: &impl Serialize) -> Result<()> {
        self.bootstrap.put(key, &encode(value)?)
    }

    pub(super) fn get<T: DeserializeOwned>(&mut self, rank: usize, key: &str) -> Result<T> {
        decode(&self.bootstrap.get(rank, key)?, self.bootstrap.rank(), rank)
    }

    /// Every rank gives its part, and gets what `decide` made of all the parts on rank 0.
    pub fn agree<Part: Serialize + DeserializeOwned, Agreed: Serialize + DeserializeOwned>(
        &mut self,
        step: &str,
        mine: Result<Part>,
        decide: impl FnOnce(&mut Self, Vec<Part>) -> Result<Agreed>,
    ) -> Result<Agreed> {
        let host = self.bootstrap.host();
        let mine: Submission<Part> =
            mine.map_err(|error| (host.into(), with_near_limit(error).into()));
        self.put(step, &mine)?;
        self.bootstrap.fence()?;
        let outcome_key = format!("{step}-outcome");
        if self.bootstrap.rank() == 0 {
            let all = (0..self.bootstrap.size()).map(|rank| self.get(rank, step));
            let parts = all.collect::<Result<_>>().and_then(parts_or_first_error);
            let outcome = parts.and_then(|parts| decide(self, parts));
            self.put(&outcome_key, &outcome.map_err(SharedError::from))?;
        }
        self.bootstrap.fence()?;
        self.bootstrap.retire(step)?;
        Ok(self.get::<Result<Agreed, SharedError>>(0, &outcome_key)??)
    }
}

fn encode(value: &impl Serialize) -> Result<Vec<u8>> {
    postcard::to_extend(value, WIRE_VERSION.to_le_bytes().to_vec())
        .map_err(|cause| Error::Encoding(format!("cannot encode a start-up value: {cause}")))
}

fn decode<T: DeserializeOwned>(bytes: &[u8], reader: usize, writer: usize) -> Result<T> {
    let mismatch = |how| Error::Mismatch(format!("{how}; {SAME_BUILD}"));
    let how = || format!("rank {reader} cannot read what rank {writer} published");
    let unreadable = || mismatch(how());
    let (version, value) = bytes.split_first_chunk().ok_or_else(unreadable)?;
    match u32::from_le_bytes(*version) {
        WIRE_VERSION => postcard::from_bytes(value).map_err(|_| unreadable()),
        other => Err(mismatch(format!(
            "rank {writer} speaks version {other} of Farside's wire format, and rank {reader} \
             version {WIRE_VERSION}"
        ))),
    }
}

/// Says where an error happened, unless it happened everywhere.
fn parts_or_first_error<T>(submissions: Vec<Submission<T>>) -> Result<Vec<T>> {
    let errors = || {
        let ranked = submissions.iter().enumerate();
        ranked.filter_map(|(rank, part)| Some((rank, part.as_ref().err()?)))
    };
    let Some((rank, (host, first))) = errors().next() else {
        return Ok(submissions.into_iter().flatten().collect());
    };
    let alike = errors().filter(|(_, (_, error))| error == first).count();
    let place = match alike {
        _ if alike == submissions.len() => String::new(),
        1 => format!("rank {rank} on {host} cannot start: "),
        _ => format!("{alike} ranks cannot start, the first being rank {rank} on {host}: "),
    };
    Err(SharedError(first.0, place + &first.1).into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn another_wire_version_is_refused() {
        let mut bytes = encode(&"value").unwrap();
        assert_eq!(decode(&bytes, 0, 3), Ok("value".to_owned()));
        for cut in 0..bytes.len() {
            assert!(matches!(
                decode::<String>(&bytes[..cut], 0, 3),
                Err(Error::Mismatch(_))
            ));
        }
        bytes[0] = 200;
        let error = decode::<String>(&bytes, 0, 3).unwrap_err().to_string();
        assert!(error.starts_with("rank 3 speaks version 200"), "{error}");
    }

    #[test]
    fn an_error_keeps_its_kind_and_says_where() {
        let bad = || Err(("b".to_owned(), Error::Setting("no".into()).into()));
        let says = |message: &str| Err(Error::Setting(message.into()));
        assert_eq!(parts_or_first_error(vec![Ok(1), Ok(2)]), Ok(vec![1, 2]));
        assert_eq!(
            parts_or_first_error(vec![Ok(1), bad()]),
            says("rank 1 on b cannot start: no")
        );
        assert_eq!(parts_or_first_error(vec![bad(), bad()]), says("no"));
    }
}
