//! The PMI-1 client: `fabric-run`, `srun --mpi=pmi2`, MPICH's Hydra and Flux all serve it.

use std::io::{self, BufReader, Read, Write};

use farside_common::pmi::{PmiLine, read_line};

use super::Store;
use crate::{Error, Result};

/// Slurm takes a request with one read of this many bytes, so the whole line must fit.
const MAX_REQUEST: usize = 1023;
/// Room in the first piece of a value for the number of pieces.
const COUNT_WIDTH: usize = 12;

pub(crate) struct PmiClient<S> {
    /// It is taken only on drop.
    stream: Option<BufReader<S>>,
    rank: usize,
    store_name: String,
    max_key: usize,
    max_value: usize,
    /// Once an answer is missed, later ones would be out of step. Nor may the rank finalise: only
    /// its exit without that makes a launcher end the ranks that are stuck.
    breakage: Option<Error>,
}

impl<S: Read + Write> PmiClient<S> {
    pub(crate) fn open(stream: S, rank: usize) -> Result<Self> {
        let mut client = Self {
            stream: Some(BufReader::new(stream)),
            rank,
            store_name: String::new(),
            max_key: 0,
            max_value: 0,
            breakage: None,
        };
        client.ask("init pmi_version=1 pmi_subversion=1", "response_to_init")?;
        let limits = client.ask("get_maxes", "maxes")?;
        // The limits count C's terminating zero.
        let limit = |name| PmiLine(&limits).number(name)?.checked_sub(1);
        client.max_key = limit("keylen_max").ok_or_else(|| unexpected(&limits))?;
        client.max_value = limit("vallen_max").ok_or_else(|| unexpected(&limits))?;
        let name = client.ask("get_my_kvsname", "my_kvsname")?;
        let store_name = PmiLine(&name).field("kvsname");
        client.store_name = store_name.ok_or_else(|| unexpected(&name))?.to_owned();
        Ok(client)
    }

    /// One request in one write, then its answer: servers cannot take pipelined requests.
    fn ask(&mut self, request: &str, expected: &str) -> Result<String> {
        if let Some(error) = &self.breakage {
            return Err(error.clone());
        }
        let line = format!("cmd={request}\n");
        let stream = self.stream.as_mut().expect("it is here until dropped");
        let sent = stream.get_mut().write_all(line.as_bytes());
        let answer = sent
            .and_then(|()| read_line(stream))
            .map_err(|cause| self.breakage.insert(broken(expected, &cause)).clone())?;
        let line = PmiLine(&answer);
        if line.field("cmd") != Some(expected) {
            return Err(unexpected(&answer));
        }
        if line.succeeded() {
            return Ok(answer);
        }
        // Our own launcher explains itself in a field that can hold spaces.
        let why = line.field("why").and_then(|why| hex::decode(why).ok());
        Err(Error::Launch(match why {
            Some(why) => String::from_utf8_lossy(&why).into_owned(),
            None => format!("the launcher refused `{request:.80}`: {answer:.200}"),
        }))
    }

    fn piece_name(&self, rank: usize, key: &str, piece: usize) -> Result<String> {
        let name = format!("fs.{rank}.{key}.{piece}");
        let plain = |byte: u8| byte.is_ascii_graphic() && !b"=;".contains(&byte);
        if name.len() > self.max_key || !name.bytes().all(plain) {
            let why = format!("the launcher's store cannot take the key {name:?}");
            return Err(Error::Launch(why));
        }
        Ok(name)
    }

    fn get_piece(&mut self, rank: usize, key: &str, piece: usize) -> Result<String> {
        let name = self.piece_name(rank, key, piece)?;
        let request = format!("get kvsname={} key={name}", self.store_name);
        let answer = self.ask(&request, "get_result")?;
        let value = PmiLine(&answer).field("value");
        Ok(value.ok_or_else(|| unexpected(&answer))?.to_owned())
    }
}

impl<S> Drop for PmiClient<S> {
    fn drop(&mut self) {
        // Hydra kills the job as this closes, which must not come before the program's message.
        if self.breakage.is_some() {
            std::mem::forget(self.stream.take());
        }
    }
}

/// A value is stored as hex in numbered pieces. The first starts with their count and a colon.
impl<S: Read + Write + Send> Store for PmiClient<S> {
    fn put(&mut self, key: &str, value: &[u8]) -> Result<()> {
        let longest_name = self.piece_name(self.rank, key, value.len())?;
        let overhead = "cmd=put kvsname= key= value=\n".len() + self.store_name.len();
        let room = MAX_REQUEST.saturating_sub(overhead + longest_name.len());
        let per_piece = room.min(self.max_value).saturating_sub(COUNT_WIDTH) / 2;
        if per_piece == 0 {
            let why = "the launcher's store has no room for values";
            return Err(Error::Launch(why.into()));
        }
        let count = value.len().div_ceil(per_piece).max(1);
        let mut pieces = value.chunks(per_piece);
        for piece in 0..count {
            let name = self.piece_name(self.rank, key, piece)?;
            let mut text = hex::encode(pieces.next().unwrap_or_default());
            if piece == 0 {
                text = format!("{count}:{text}");
            }
            let request = format!("put kvsname={} key={name} value={text}", self.store_name);
            self.ask(&request, "put_result")?;
        }
        Ok(())
    }

    fn fence(&mut self) -> Result<()> {
        self.ask("barrier_in", "barrier_out").map(drop)
    }

    fn get(&mut self, rank: usize, key: &str) -> Result<Vec<u8>> {
        let first = self.get_piece(rank, key, 0)?;
        let (count, text) = first.split_once(':').ok_or_else(|| unexpected(&first))?;
        let count: usize = count.parse().map_err(|_| unexpected(&first))?;
        let mut text = text.to_owned();
        for piece in 1..count {
            text += &self.get_piece(rank, key, piece)?;
        }
        hex::decode(&text).map_err(|_| unexpected(&text))
    }

    /// No answer comes: the launcher ends this rank with the others.
    fn abort(&mut self, status: i32) -> Result<()> {
        self.ask(&format!("abort exitcode={status}"), "abort")
            .map(drop)
    }

    fn finalize(&mut self) -> Result<()> {
        self.ask("finalize", "finalize_ack").map(drop)
    }
}

fn unexpected(answer: &str) -> Error {
    let why = format!("the launcher's answer is not valid PMI-1: {answer:.200}");
    Error::Launch(why)
}

fn broken(expected: &str, cause: &io::Error) -> Error {
    use io::ErrorKind::{BrokenPipe, ConnectionReset, TimedOut, UnexpectedEof, WouldBlock};
    Error::Launch(match cause.kind() {
        WouldBlock | TimedOut if expected == "barrier_out" => {
            "not every rank arrived in time: one is stuck or has died \
             (FARSIDE_START_TIMEOUT sets how long to wait)"
                .into()
        }
        WouldBlock | TimedOut => "the launcher stopped answering".into(),
        UnexpectedEof | BrokenPipe | ConnectionReset => "the launcher has gone".into(),
        _ => format!("cannot talk to the launcher: {cause}"),
    })
}
