//! The patterns, by Farside's names and by Blink's or OSU's.

use harness::table::{Column, Table};

/// Whether a rank waits for each operation before it starts the next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pace {
    Blocking,
    Overlapped,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Collective {
    Barrier,
    NamedBarrier,
    Broadcast,
    Scatter,
    Gather,
    AllGather,
    AllToAll,
    Reduce,
    AllReduce,
    ReduceScatter,
    Scan,
    ExclusiveScan,
}

impl Collective {
    pub fn sums(self) -> bool {
        matches!(
            self,
            Self::Reduce | Self::AllReduce | Self::ReduceScatter | Self::Scan | Self::ExclusiveScan
        )
    }
}

/// Which of the library's functions for a collective is called.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    Plain,
    InPlace,
    WithCounts,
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
    Collective(Collective, Form, Pace),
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
    /// Blink's, or else OSU's, or else the library's.
    other_name: &'static str,
    pub kind: PatternKind,
    about: &'static str,
}

#[rustfmt::skip]
const PATTERNS: [(&str, &str, PatternKind, &str); 53] = {
    use {Collective::*, Form::*, Pace::*};
    [
        ("all-to-all", "a2a_b", PatternKind::Collective(AllToAll, Plain, Blocking), "the collective, one at a time"),
        ("all-to-all-nonblocking", "a2a_nb", PatternKind::Collective(AllToAll, Plain, Overlapped), "a sample's collectives all at once"),
        ("all-to-all-manual", "a2a_man", PatternKind::Messages(Topology::AllToAll, Overlapped), "a message to every rank, itself included"),
        ("all-reduce", "ardc_b", PatternKind::Collective(AllReduce, Plain, Blocking), "a sum of 32-bit integers, one at a time"),
        ("all-reduce-nonblocking", "ardc_nb", PatternKind::Collective(AllReduce, Plain, Overlapped), "a sample's sums all at once"),
        ("broadcast", "bdc_b", PatternKind::Collective(Broadcast, Plain, Blocking), "from the root, one at a time"),
        ("broadcast-nonblocking", "bdc_nb", PatternKind::Collective(Broadcast, Plain, Overlapped), "a sample's broadcasts all at once"),
        ("barrier", "barrier", PatternKind::Collective(Barrier, Plain, Blocking), "barriers, one at a time"),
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
        ("barrier-nonblocking", "osu_ibarrier", PatternKind::Collective(Barrier, Plain, Overlapped), "a sample's barriers all at once"),
        ("named-barrier", "named_barrier", PatternKind::Collective(NamedBarrier, Plain, Blocking), "barriers that compare a name, one at a time"),
        ("broadcast-in-place", "osu_bcast", PatternKind::Collective(Broadcast, InPlace, Blocking), "from the root, into a buffer that is kept"),
        ("broadcast-in-place-nonblocking", "osu_ibcast", PatternKind::Collective(Broadcast, InPlace, Overlapped), "the same, with a sample's operations all at once"),
        ("scatter", "osu_scatter", PatternKind::Collective(Scatter, Plain, Blocking), "a block from the root to each rank"),
        ("scatter-nonblocking", "osu_iscatter", PatternKind::Collective(Scatter, Plain, Overlapped), "the same, with a sample's operations all at once"),
        ("scatter-v", "osu_scatterv", PatternKind::Collective(Scatter, WithCounts, Blocking), "a scatter with a count for each rank"),
        ("scatter-v-nonblocking", "osu_iscatterv", PatternKind::Collective(Scatter, WithCounts, Overlapped), "the same, with a sample's operations all at once"),
        ("gather", "osu_gather", PatternKind::Collective(Gather, Plain, Blocking), "a block from each rank to the root"),
        ("gather-nonblocking", "osu_igather", PatternKind::Collective(Gather, Plain, Overlapped), "the same, with a sample's operations all at once"),
        ("gather-v", "osu_gatherv", PatternKind::Collective(Gather, WithCounts, Blocking), "a gather with a count for each rank"),
        ("gather-v-nonblocking", "osu_igatherv", PatternKind::Collective(Gather, WithCounts, Overlapped), "the same, with a sample's operations all at once"),
        ("all-gather", "all_gather", PatternKind::Collective(AllGather, Plain, Blocking), "each rank's block to all"),
        ("all-gather-nonblocking", "all_gather_nonblocking", PatternKind::Collective(AllGather, Plain, Overlapped), "the same, with a sample's operations all at once"),
        ("all-gather-in-place", "osu_allgather", PatternKind::Collective(AllGather, InPlace, Blocking), "an all-gather in a buffer that is kept"),
        ("all-gather-in-place-nonblocking", "osu_iallgather", PatternKind::Collective(AllGather, InPlace, Overlapped), "the same, with a sample's operations all at once"),
        ("all-gather-v", "osu_allgatherv", PatternKind::Collective(AllGather, WithCounts, Blocking), "an all-gather with a count for each rank"),
        ("all-gather-v-nonblocking", "osu_iallgatherv", PatternKind::Collective(AllGather, WithCounts, Overlapped), "the same, with a sample's operations all at once"),
        ("all-to-all-in-place", "osu_alltoall", PatternKind::Collective(AllToAll, InPlace, Blocking), "an all-to-all in a buffer that is kept"),
        ("all-to-all-in-place-nonblocking", "osu_ialltoall", PatternKind::Collective(AllToAll, InPlace, Overlapped), "the same, with a sample's operations all at once"),
        ("all-to-all-v", "osu_alltoallv", PatternKind::Collective(AllToAll, WithCounts, Blocking), "an all-to-all with a count for each rank"),
        ("all-to-all-v-nonblocking", "osu_ialltoallv", PatternKind::Collective(AllToAll, WithCounts, Overlapped), "the same, with a sample's operations all at once"),
        ("reduce", "osu_reduce", PatternKind::Collective(Reduce, Plain, Blocking), "a sum of 32-bit integers, for the root"),
        ("reduce-nonblocking", "osu_ireduce", PatternKind::Collective(Reduce, Plain, Overlapped), "the same, with a sample's operations all at once"),
        ("all-reduce-in-place", "osu_allreduce", PatternKind::Collective(AllReduce, InPlace, Blocking), "an all-reduce in a buffer that is kept"),
        ("all-reduce-in-place-nonblocking", "osu_iallreduce", PatternKind::Collective(AllReduce, InPlace, Overlapped), "the same, with a sample's operations all at once"),
        ("reduce-scatter", "osu_reduce_scatter", PatternKind::Collective(ReduceScatter, Plain, Blocking), "a sum, of which each rank gets a part"),
        ("reduce-scatter-nonblocking", "osu_ireduce_scatter", PatternKind::Collective(ReduceScatter, Plain, Overlapped), "the same, with a sample's operations all at once"),
        ("scan", "scan", PatternKind::Collective(Scan, Plain, Blocking), "for each rank, the sum up to its own"),
        ("scan-nonblocking", "scan_nonblocking", PatternKind::Collective(Scan, Plain, Overlapped), "the same, with a sample's operations all at once"),
        ("exclusive-scan", "exclusive_scan", PatternKind::Collective(ExclusiveScan, Plain, Blocking), "for each rank, the sum of those before it"),
        ("exclusive-scan-nonblocking", "exclusive_scan_nonblocking", PatternKind::Collective(ExclusiveScan, Plain, Overlapped), "the same, with a sample's operations all at once"),
    ]
};

impl Pattern {
    pub fn all() -> impl Iterator<Item = Self> {
        (PATTERNS.into_iter()).map(|(name, other_name, kind, about)| Self {
            name,
            other_name,
            kind,
            about,
        })
    }

    /// Either name, in any letter case, with `-` and `_` alike.
    pub fn named(text: &str) -> Result<Self, String> {
        let plain = |name: &str| name.trim().to_lowercase().replace('_', "-");
        let wanted = plain(text);
        Self::all()
            .find(|pattern| wanted == pattern.name || wanted == plain(pattern.other_name))
            .ok_or_else(|| "there is no such pattern; --list names them".into())
    }

    /// A line for each pattern: its two names and what it does.
    pub fn list() -> String {
        let table = Table::new([31, 26, 0].map(|width| Column::left("", width)));
        let line = |it: Self| table.line(&[it.name, it.other_name, it.about].map(String::from));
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
    /// operation, or gives them in a scatter. None if the pattern carries no data.
    pub fn blocks(self, ranks: usize) -> Option<usize> {
        use Collective::*;
        match (self, self.topology()) {
            (Self::Idle | Self::Collective(Barrier | NamedBarrier, ..), _) => None,
            (Self::Checker | Self::Collective(AllToAll | AllGather | Gather | Scatter, ..), _)
            | (_, Some(Topology::AllToAll | Topology::Incast)) => Some(ranks - 1),
            (_, Some(Topology::Ring)) => Some(2),
            _ => Some(1),
        }
    }
}
