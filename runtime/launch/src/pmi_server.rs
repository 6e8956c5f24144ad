//! The PMI-1 server: a key-value store and a barrier. It does no I/O.

use std::collections::HashMap;

use farside_common::pmi::PmiLine;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Membership {
    Outside,
    Joined,
    InBarrier,
    Finalised,
}

/// Serves the ranks of one job.
#[derive(Debug, Default)]
pub struct PmiServer {
    members: Vec<Membership>,
    in_barrier: usize,
    /// Why no barrier can complete any more.
    broken: Option<String>,
    store: HashMap<String, String>,
    answers: Vec<(usize, String)>,
}

impl PmiServer {
    /// A server for `size` ranks.
    pub fn new(size: usize) -> Self {
        Self {
            members: vec![Membership::Outside; size],
            ..Self::default()
        }
    }

    /// The lines to send, each to a rank.
    pub fn take_answers(&mut self) -> Vec<(usize, String)> {
        std::mem::take(&mut self.answers)
    }

    pub(super) fn membership(&self, rank: usize) -> Membership {
        self.members[rank]
    }

    pub(super) fn is_anyone_waiting(&self) -> bool {
        self.in_barrier > 0
    }

    /// Serves one line. Returns an exit status if the rank asks to abort the job.
    pub fn request(&mut self, rank: usize, line: &str) -> Option<i32> {
        let line = PmiLine(line);
        let answer = match line.field("cmd").unwrap_or_default() {
            "init" => self.init(rank, line),
            "get_maxes" => "maxes rc=0 kvsname_max=256 keylen_max=64 vallen_max=1024".into(),
            "get_my_kvsname" => "my_kvsname rc=0 kvsname=farside".into(),
            "get_appnum" => "appnum rc=0 appnum=0".into(),
            "get_universe_size" => format!("universe_size rc=0 size={}", self.members.len()),
            "put" => self.put(line),
            "get" => self.get(line),
            "barrier_in" => self.enter_barrier(rank)?,
            "finalize" => {
                self.members[rank] = Membership::Finalised;
                self.break_barriers(format!("rank {rank} has already finished"));
                "finalize_ack rc=0".into()
            }
            "abort" => {
                let code = line.field("exitcode").and_then(|code| code.parse().ok());
                return Some(code.unwrap_or(1));
            }
            _ => refusal("error", "the launcher does not know this request"),
        };
        self.answer(rank, &answer);
        None
    }

    /// Fails the current barrier and every later one.
    pub(super) fn break_barriers(&mut self, why: String) {
        if self.broken.is_none() {
            self.release(&refusal("barrier_out", &why));
            self.broken = Some(why);
        }
    }

    fn init(&mut self, rank: usize, line: PmiLine<'_>) -> String {
        let response = "response_to_init pmi_version=1 pmi_subversion=1";
        if line.number("pmi_version") != Some(1) {
            return refusal(response, "the launcher speaks only PMI-1");
        }
        if self.members[rank] != Membership::Outside {
            let why = "another program has already been this rank; launch each program by itself";
            return refusal(response, why);
        }
        self.members[rank] = Membership::Joined;
        format!("{response} rc=0")
    }

    fn put(&mut self, line: PmiLine<'_>) -> String {
        let (Some(key), Some(value)) = (line.field("key"), line.field("value")) else {
            return refusal("put_result", "a put needs a key and a value");
        };
        // Other launchers refuse or ignore a second put, so it must not seem to work here.
        if self.store.contains_key(key) {
            return refusal("put_result", &format!("the key {key} was put twice"));
        }
        self.store.insert(key.to_owned(), value.to_owned());
        "put_result rc=0".into()
    }

    fn get(&self, line: PmiLine<'_>) -> String {
        let key = line.field("key").unwrap_or_default();
        match self.store.get(key) {
            Some(value) => format!("get_result rc=0 value={value}"),
            None => refusal("get_result", &format!("no rank has put the key {key}")),
        }
    }

    /// Returns the answer only if it is a refusal.
    fn enter_barrier(&mut self, rank: usize) -> Option<String> {
        if let Some(why) = &self.broken {
            return Some(refusal("barrier_out", why));
        }
        if self.members[rank] != Membership::Joined {
            let why = "the barrier was entered out of turn";
            return Some(refusal("barrier_out", why));
        }
        self.members[rank] = Membership::InBarrier;
        self.in_barrier += 1;
        if self.in_barrier == self.members.len() {
            self.release("barrier_out rc=0");
        }
        None
    }

    fn release(&mut self, answer: &str) {
        self.in_barrier = 0;
        for rank in 0..self.members.len() {
            if self.members[rank] == Membership::InBarrier {
                self.members[rank] = Membership::Joined;
                self.answer(rank, answer);
            }
        }
    }

    fn answer(&mut self, rank: usize, answer: &str) {
        self.answers.push((rank, format!("cmd={answer}\n")));
    }
}

/// The reason travels as hex, since a value cannot hold spaces.
fn refusal(answer: &str, why: &str) -> String {
    let why = hex::encode(format!("{why:.400}"));
    format!("{answer} rc=-1 msg=refused why={why}")
}
