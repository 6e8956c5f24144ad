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
pub enum Shape {
    AllToAll,
    Incast,
    OneToOne,
    Ring,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Collective(Collective, Pace),
    Messages(Shape, Pace),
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
    pub kind: Kind,
    about: &'static str,
}

#[rustfmt::skip]
const PATTERNS: [(&str, &str, Kind, &str); 21] = {
    use {Collective::*, Pace::*};
    [
        ("all-to-all", "a2a_b", Kind::Collective(AllToAll, Blocking), "the collective, one at a time"),
        ("all-to-all-nonblocking", "a2a_nb", Kind::Collective(AllToAll, Overlapped), "a sample's collectives all at once"),
        ("all-to-all-manual", "a2a_man", Kind::Messages(Shape::AllToAll, Overlapped), "a message to every rank, itself included"),
        ("all-reduce", "ardc_b", Kind::Collective(AllReduce, Blocking), "a sum of 32-bit integers, one at a time"),
        ("all-reduce-nonblocking", "ardc_nb", Kind::Collective(AllReduce, Overlapped), "a sample's sums all at once"),
        ("broadcast", "bdc_b", Kind::Collective(Broadcast, Blocking), "from the root, one at a time"),
        ("broadcast-nonblocking", "bdc_nb", Kind::Collective(Broadcast, Overlapped), "a sample's broadcasts all at once"),
        ("barrier", "barrier", Kind::Collective(Barrier, Blocking), "barriers, one at a time"),
        ("incast", "inc_b", Kind::IncastInTurn, "all send to the root, which takes large messages in turn"),
        ("incast-preposted", "inc_bsnbr", Kind::Messages(Shape::Incast, Blocking), "all send to the root together, one message each at a time"),
        ("incast-nonblocking", "inc_nb", Kind::Messages(Shape::Incast, Overlapped), "all send a sample's messages to the root at once"),
        ("incast-get", "inc_get", Kind::IncastGet, "the root reads from all, between two barriers"),
        ("incast-put", "inc_put", Kind::IncastPut, "all write to the root, between two barriers"),
        ("one-to-one", "o2o_bsnbr", Kind::Messages(Shape::OneToOne, Blocking), "each rank sends to one target, one message at a time"),
        ("one-to-one-nonblocking", "o2o_nb", Kind::Messages(Shape::OneToOne, Overlapped), "each sends a sample's messages to its target at once"),
        ("ring", "ring_bsnbr", Kind::Messages(Shape::Ring, Blocking), "each rank sends to both neighbours, one message at a time"),
        ("ring-nonblocking", "ring_nb", Kind::Messages(Shape::Ring, Overlapped), "each sends a sample's messages to both at once"),
        ("ping-pong", "ping-pong_b", Kind::PingPong, "round trips between exactly two ranks"),
        ("pairwise-ping-pong", "pw-ping-pong_b", Kind::PairwisePingPong, "round trips between the two halves of the ranks"),
        ("checker", "checker", Kind::Checker, "a verified all-to-all that logs when each sample ends"),
        ("idle", "null_dummy", Kind::Idle, "no traffic: the baseline without an aggressor"),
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

impl Kind {
    /// The shape of a pattern that is made of transfers between two ranks each.
    pub fn shape(self) -> Option<Shape> {
        match self {
            Self::Messages(shape, _) => Some(shape),
            Self::IncastInTurn | Self::IncastGet | Self::IncastPut => Some(Shape::Incast),
            _ => None,
        }
    }

    /// How many messages, or blocks of a collective, the busiest rank gets from other ranks in one
    /// operation. None if the pattern carries no data.
    pub fn blocks(self, ranks: usize) -> Option<usize> {
        match (self, self.shape()) {
            (Self::Idle | Self::Collective(Collective::Barrier, _), _) => None,
            (Self::Checker | Self::Collective(Collective::AllToAll, _), _)
            | (_, Some(Shape::AllToAll | Shape::Incast)) => Some(ranks - 1),
            (_, Some(Shape::Ring)) => Some(2),
            _ => Some(1),
        }
    }
}
