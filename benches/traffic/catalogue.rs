//! The patterns, by Farside's names and by Blink's.

use harness::table::{Column, Table};

/// Whether a rank waits for each operation before it starts the next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pace {
    Blocking,
    Overlapped,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Collective {
    AllToAll,
    AllReduce,
    Broadcast,
    Barrier,
}

/// Who sends to whom.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Topology {
    AllToAll,
    Incast,
    OneToOne,
    Ring,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PatternKind {
    Collective(Collective, Pace),
    Messages(Topology, Pace),
    /// An incast whose root lets one large message come at a time.
    IncastInTurn,
    IncastGet,
    IncastPut,
    PingPong,
    PairwisePingPong,
    Checker,
    Idle,
}

#[derive(Clone, Copy, Debug)]
pub struct Pattern {
    pub name: &'static str,
    pub blink_name: &'static str,
    pub kind: PatternKind,
    about: &'static str,
}

#[rustfmt::skip]
const PATTERNS: [(&str, &str, PatternKind, &str); 21] = {
    use {Collective::*, Pace::*};
    [
        ("all-to-all", "a2a_b", PatternKind::Collective(AllToAll, Blocking), "the collective, one at a time"),
        ("all-to-all-nonblocking", "a2a_nb", PatternKind::Collective(AllToAll, Overlapped), "a sample's collectives all at once"),
        ("all-to-all-manual", "a2a_man", PatternKind::Messages(Topology::AllToAll, Overlapped), "a message to every rank, itself included"),
        ("all-reduce", "ardc_b", PatternKind::Collective(AllReduce, Blocking), "a sum of 32-bit integers, one at a time"),
        ("all-reduce-nonblocking", "ardc_nb", PatternKind::Collective(AllReduce, Overlapped), "a sample's sums all at once"),
        ("broadcast", "bdc_b", PatternKind::Collective(Broadcast, Blocking), "from the root, one at a time"),
        ("broadcast-nonblocking", "bdc_nb", PatternKind::Collective(Broadcast, Overlapped), "a sample's broadcasts all at once"),
        ("barrier", "barrier", PatternKind::Collective(Barrier, Blocking), "barriers, one at a time"),
        ("incast", "inc_b", PatternKind::IncastInTurn, "all send to the root, which takes large messages in turn"),
        ("incast-preposted", "inc_bsnbr", PatternKind::Messages(Topology::Incast, Blocking), "all send to the root together, one message each at a time"),
        ("incast-nonblocking", "inc_nb", PatternKind::Messages(Topology::Incast, Overlapped), "all send a sample's messages to the root at once"),
        ("incast-get", "inc_get", PatternKind::IncastGet, "the root reads from all, between two barriers"),
        ("incast-put", "inc_put", PatternKind::IncastPut, "all write to the root, between two barriers"),
        ("one-to-one", "o2o_bsnbr", PatternKind::Messages(Topology::OneToOne, Blocking), "each rank sends to one target, one message at a time"),
        ("one-to-one-nonblocking", "o2o_nb", PatternKind::Messages(Topology::OneToOne, Overlapped), "each sends a sample's messages to its target at once"),
        ("ring", "ring_bsnbr", PatternKind::Messages(Topology::Ring, Blocking), "each rank sends to both neighbours, one message at a time"),
        ("ring-nonblocking", "ring_nb", PatternKind::Messages(Topology::Ring, Overlapped), "each sends a sample's messages to both at once"),
        ("ping-pong", "ping-pong_b", PatternKind::PingPong, "round trips between exactly two ranks"),
        ("pairwise-ping-pong", "pw-ping-pong_b", PatternKind::PairwisePingPong, "round trips between the two halves of the ranks"),
        ("checker", "checker", PatternKind::Checker, "a verified all-to-all that logs when each sample ends"),
        ("idle", "null_dummy", PatternKind::Idle, "no traffic: the baseline without an aggressor"),
    ]
};

impl Pattern {
    fn all() -> impl Iterator<Item = Self> {
        (PATTERNS.into_iter()).map(|(name, blink_name, kind, about)| Self {
            name,
            blink_name,
            kind,
            about,
        })
    }

    /// Either name, in any letter case, with `-` and `_` alike.
    pub fn named(text: &str) -> Result<Self, String> {
        let plain = |name: &str| name.trim().to_lowercase().replace('_', "-");
        let wanted = plain(text);
        Self::all()
            .find(|pattern| wanted == pattern.name || wanted == plain(pattern.blink_name))
            .ok_or_else(|| "there is no such pattern; --list names them".into())
    }

    /// A line for each pattern: its two names and what it does.
    pub fn list() -> String {
        let table = Table::new([22, 14, 0].map(|width| Column::left("", width)));
        let line = |it: Self| table.line(&[it.name, it.blink_name, it.about].map(String::from));
        Self::all().map(line).collect::<Vec<_>>().join("\n")
    }
}

impl PatternKind {
    /// The topology of a pattern that is made of transfers between two ranks each.
    pub fn topology(self) -> Option<Topology> {
        match self {
            Self::Messages(topology, _) => Some(topology),
            Self::IncastInTurn | Self::IncastGet | Self::IncastPut => Some(Topology::Incast),
            _ => None,
        }
    }

    /// How many messages, or blocks of a collective, the busiest rank gets from other ranks in one
    /// operation. None if the pattern carries no data.
    pub fn blocks(self, ranks: usize) -> Option<usize> {
        match (self, self.topology()) {
            (Self::Idle | Self::Collective(Collective::Barrier, _), _) => None,
            (Self::Checker | Self::Collective(Collective::AllToAll, _), _)
            | (_, Some(Topology::AllToAll | Topology::Incast)) => Some(ranks - 1),
            (_, Some(Topology::Ring)) => Some(2),
            _ => Some(1),
        }
    }
}
