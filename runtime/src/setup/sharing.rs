//! Trying shared memory before it is relied on. Ranks that cannot open each other's use the network.
//!
//! Opening a peer's descriptor takes the right to trace it, which a security module, a set-user-id
//! program or a mount option of `/proc` may deny. Each rank of a group tries the next, around a
//! ring, so each is tried in both roles.

use std::io::Write;

use farside_common::mapping::SharedFile;
use farside_common::ranks::name_ranks;

use super::exchange::Exchange;
use super::layout::Layout;
use crate::Result;

const KEY: &str = "trial";

/// An empty file for another rank to open.
pub(super) struct TrialFile {
    _file: Option<SharedFile>,
}

impl TrialFile {
    /// The handle can be read after the next fence.
    pub(super) fn publish(exchange: &mut Exchange) -> Result<Self> {
        let made = SharedFile::create(0);
        let handle = made.as_ref().map(|(_, handle)| bytemuck::bytes_of(handle));
        exchange.put(KEY, &handle.map_err(ToString::to_string))?;
        Ok(Self {
            _file: made.ok().map(|(file, _)| file),
        })
    }

    fn open(exchange: &mut Exchange, rank: usize) -> Result<Option<String>> {
        let own = exchange.bootstrap.rank();
        let handle = match exchange.get::<Result<Vec<u8>, String>>(rank, KEY)? {
            Ok(bytes) => bytemuck::try_pod_read_unaligned(&bytes).unwrap_or_default(),
            Err(cause) => return Ok(Some(format!("rank {rank} cannot make it: {cause}"))),
        };
        let opened = SharedFile::open(handle, 0).and_then(|file| file.map(0, 0));
        let describe = |cause| format!("rank {own} cannot open that of rank {rank}: {cause}");
        Ok(opened.err().map(describe))
    }
}

/// Collective. Dissolves each group of `layout` in which a trial fails. `trial` is this rank's, if
/// it is willing to share memory.
pub(super) fn try_groups(
    exchange: &mut Exchange,
    layout: &mut Layout,
    trial: Option<TrialFile>,
) -> Result<()> {
    let mut refusals: Vec<(usize, String)> = Vec::new();
    if layout.has_local_peers() {
        let own = exchange.bootstrap.rank();
        let peers = layout.local_peers(own);
        let mine = match peers[peers.partition_point(|&it| it <= own) % peers.len()] {
            next if next == own => Ok(None),
            next => TrialFile::open(exchange, next),
        };
        let failed: Vec<usize> = exchange.agree("share", mine, |_, causes| {
            let ranked = causes.into_iter().enumerate();
            refusals.extend(ranked.filter_map(|(rank, cause)| Some((rank, cause?))));
            refusals.sort_by_key(|&(rank, _)| layout.memory_group(rank));
            refusals.dedup_by_key(|&mut (rank, _)| layout.memory_group(rank));
            Ok(refusals.iter().map(|&(rank, _)| rank).collect())
        })?;
        layout.dissolve_groups_of(&failed);
    }
    drop(trial);
    if exchange.bootstrap.rank() == 0
        && let Some(notice) = notice(layout, refusals.first())
    {
        // Few programs subscribe to `tracing`, and this explains a slowness that they will see.
        let _ = writeln!(std::io::stderr(), "farside: {notice}");
    }
    Ok(())
}

/// One line for the whole job, if any ranks of one host are willing to share memory and cannot.
fn notice(layout: &Layout, refusal: Option<&(usize, String)>) -> Option<String> {
    let divided = layout.divided_hosts();
    let host = refusal.map_or(*divided.first()?, |&(rank, _)| layout.ranks[rank].host);
    let cause = refusal.map_or(
        "they differ in their user, or their pid or user namespace",
        |(_, cause)| cause,
    );
    let ranks: Vec<_> = layout.ranks_on(host).collect();
    let others = match divided.len() - 1 {
        0 => String::new(),
        more => format!(", as do ranks on {more} more of the hosts"),
    };
    Some(format!(
        "{} on {} cannot all share memory, and use the network instead{others}: {cause}",
        name_ranks(&ranks),
        layout.hosts[host].name
    ))
}
