//! From a launched process to a running rank.

use std::io;
use std::sync::mpsc::{self, Receiver};
use std::sync::{Arc, Mutex, OnceLock};

use bytemuck::{cast_slice, pod_collect_to_vec};
use farside_common::mapping::{Handle, Mapping};

use super::tasks::Tasks;
use super::watchdog::Watchdog;
use super::{Handlers, RankNetwork, Runtime};
use crate::bootstrap::FailureNotices;
use crate::collective::{Communicator, ExchangeMemory, MatchTable, SharedBarrier};
use crate::fault::Failures;
use crate::lane::{Connector, Lane, Load};
use crate::progress::{Progress, Service, ThreadState, start_progress_thread};
use crate::segments::{Backing, Segments, SymmetricSegment};
use crate::setup::{self, Address, LauncherClient, LauncherRequest, Overrides, Topology};
use crate::transport::{AnyTransport, Ofi, Shm, Transports};
use crate::{Result, error};

/// What a rank is made of, be it real or simulated.
pub(crate) struct Parts {
    pub topology: Topology,
    pub lanes: Vec<(Transports, Address)>,
    pub barrier: Option<Mapping>,
    pub handlers: Handlers,
}

impl Runtime {
    /// Joins the job. If `segment` asks for so many bytes, they are allocated through the launcher
    /// and given to its function before any handler runs.
    pub fn start(
        overrides: Overrides,
        handlers: Handlers,
        segment: Option<(
            usize,
            impl FnOnce(&'static Self, SymmetricSegment) -> Result<()>,
        )>,
    ) -> Result<&'static Self> {
        let mut names = handlers.names();
        names.extend((segment.as_ref()).map(|(bytes, _)| format!("a segment of {bytes} bytes")));
        let mut inboxes = Vec::new();
        let mut joined = setup::join(overrides, &names, |local_peers, place, lane| {
            let made = Shm::new(local_peers, place, lane);
            let (inbox, address) = made.map_err(error::system("make shared memory"))?;
            inboxes.push(AnyTransport::Shm(inbox));
            Ok(address)
        })?;
        let ofi = |endpoint| AnyTransport::Ofi(Box::new(Ofi::new(endpoint)));
        let (mut local, mut remote) = (inboxes.into_iter(), joined.endpoints.into_iter().map(ofi));
        let lane = |address| (Transports::new(local.next(), remote.next()), address);
        let parts = Parts {
            lanes: joined.addresses.into_iter().map(lane).collect(),
            barrier: share_barrier(&joined.topology, &mut joined.launcher)?,
            topology: joined.topology,
            handlers,
        };

        let (mut launcher, failed) = (joined.launcher, error::system("open a descriptor"));
        let notices = launcher.take_failure_notices();
        let (runtime, requests) = Self::new(parts, notices.as_ref()).map_err(failed)?;
        if let Some((bytes, keep)) = segment {
            keep(runtime, runtime.allocate_at_start(&mut launcher, bytes)?)?;
        }
        runtime.cut_offline_ranks();
        // The thread that starts the job gets the first lane.
        ThreadState::with(|_| ());
        let watchdog = Watchdog::new(runtime, notices);
        let mut watchdog = watchdog.map_err(error::system("open a descriptor"))?;
        start_progress_thread(&runtime.progress).map_err(error::system("start a thread"))?;
        spawn("farside-watchdog", move || watchdog.run())?;
        // No rank may send, and so start to time a peer out, before all can answer probes.
        launcher.fence().inspect_err(|_| {
            runtime.close();
            runtime.progress.watchdog().ring();
            let _ = launcher.finalize();
        })?;
        spawn("farside-pmi", || {
            runtime.serve_launcher_requests(launcher, requests)
        })?;
        Ok(runtime)
    }

    /// Starts no thread. The caller must run the progress thread and the watchdog, and serve the
    /// requests to the launcher.
    pub fn new(
        parts: Parts,
        notices: Option<&FailureNotices>,
    ) -> io::Result<(&'static Self, Receiver<LauncherRequest>)> {
        let topology: &Topology = Box::leak(Box::new(parts.topology));
        let failures: &Failures = Box::leak(Box::new(Failures::new(topology.rank, topology.size)));
        let load: &Load = Box::leak(Box::default());
        let (launcher, requests) = mpsc::channel();
        let (mut lanes, kinds) = (Vec::new(), parts.handlers.kinds());
        for (transports, address) in parts.lanes {
            let descriptors = transports.descriptors()?;
            let lane = Lane::new(
                lanes.len(),
                (topology, load),
                (transports, &address),
                kinds.clone(),
            );
            lanes.push((lane, descriptors));
        }
        let connector = Connector::new(topology, launcher.clone());
        let progress = Progress::new((topology, failures), lanes, connector)?;
        let runtime: &Self = Box::leak(Box::new(Self {
            topology,
            failures,
            tasks: Tasks::new(parts.handlers.count()),
            handlers: parts.handlers,
            segments: Segments::new(topology, failures, &progress),
            progress,
            matching: MatchTable::new(topology.size),
            exchange_memory: ExchangeMemory::new::<RankNetwork>(),
            world: Arc::new(Communicator::world(topology.rank, topology.size)),
            states: Default::default(),
            registry: Default::default(),
            bulk: Default::default(),
            launcher,
            reports: Mutex::new(notices.and_then(FailureNotices::reports)),
            load,
            shrinks: Default::default(),
            roll_calls: Mutex::default(),
            listed: Default::default(),
            uncollected: OnceLock::new(),
            departure: Default::default(),
        }));
        runtime.progress.set_dispatcher(runtime);
        if let Some(pages) = parts.barrier {
            let (progress, barrier) = (&runtime.progress, runtime.world.barrier());
            barrier.attach(
                progress,
                (&runtime.world, progress.barriers()),
                pages,
                SharedBarrier::looks(topology),
            );
            barrier.enable();
        }
        Ok((runtime, requests))
    }

    /// If it fails on one rank, it fails on all.
    fn allocate_at_start(
        &self,
        launcher: &mut LauncherClient,
        len: usize,
    ) -> Result<SymmetricSegment> {
        let (own, made) = (self.segments).create(&self.progress, Backing::Fresh(len), 1);
        let all = launcher.gather(
            "segment",
            made.map(|()| cast_slice(&own.to_words()).to_vec()),
        )?;
        (self.segments).assemble(
            &self.progress,
            (&own, self.world.members.clone(), true),
            Ok(pod_collect_to_vec(&all)),
        )
    }

    /// Serves a [`LauncherRequest::Lookup`]. If that fails and something needed the address, what
    /// depends on `rank` gets the launcher's error.
    pub fn look_up(&'static self, rank: usize, ask: impl FnOnce() -> Result<Vec<Address>>) {
        let connector = self.progress.connector();
        let (found, failure) = match connector.needs_lookup(rank).then(ask) {
            Some(Err(error)) => (Vec::new(), Some(error)),
            found => (found.and_then(Result::ok).unwrap_or_default(), None),
        };
        if !connector.resolve(&self.progress, rank, found, failure.is_some())
            && let Some(error) = failure
        {
            self.fail_rank(rank, error);
        }
    }

    /// The only thread that ever waits for the launcher, which may be slow or stopped.
    fn serve_launcher_requests(
        &'static self,
        mut launcher: LauncherClient,
        requests: Receiver<LauncherRequest>,
    ) {
        let mut gathers = 0;
        for request in requests {
            match request {
                LauncherRequest::Lookup(rank) => self.look_up(rank, || launcher.addresses(rank)),
                LauncherRequest::Fence(done) => done(launcher.fence()),
                LauncherRequest::AllGather(mine, done) => {
                    gathers += 1;
                    let _ = done.send(launcher.all_gather(gathers, mine));
                }
                LauncherRequest::Abort(status, done) => done(launcher.abort(status)),
                LauncherRequest::Finalize(done) => return done(launcher.finalize()),
            }
        }
    }
}

/// Collective. Either all ranks get the pages of the shared-memory barrier, or none does.
fn share_barrier(topology: &Topology, launcher: &mut LauncherClient) -> Result<Option<Mapping>> {
    let Some(len) = SharedBarrier::size(topology) else {
        return Ok(None);
    };
    let made = (topology.rank == 0).then(|| Mapping::shared(len).ok());
    let (own, handle) = made.flatten().unzip();
    let handle = launcher.gather("barrier", Ok(pod_collect_to_vec(handle.as_slice())))?;
    let handle = bytemuck::try_pod_read_unaligned::<Handle>(cast_slice(&handle));
    let pages = own.or_else(|| Mapping::attach(handle.ok()?, len).ok());
    let attached = launcher.gather("attached", Ok(vec![pages.is_some().into()]))?;
    Ok(pages.filter(|_| !attached.contains(&0)))
}

fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> Result<()> {
    let spawned = std::thread::Builder::new().name(name.into()).spawn(|| {
        ThreadState::mark_as_runtime();
        work();
    });
    spawned.map(drop).map_err(error::system("start a thread"))
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;
    use std::thread;

    use crate::lane::Lanes;
    use crate::progress::ThreadState;
    use crate::testing::Ranks;
    use crate::{Job, Rpc};

    #[test]
    fn a_busy_team_on_one_host_gets_a_shared_barrier_and_keeps_no_descriptor_for_it() {
        Ranks::new(2).run(|| {
            let job = Job::builder().start().unwrap();
            let team = job.world().split(0, 0).wait().unwrap();
            ThreadState::with(ThreadState::open_doorbell);
            let descriptors = || std::fs::read_dir("/proc/self/fd").unwrap().count();
            let (before, may_post) = (descriptors(), || {
                team.communicator().barrier().lock().may_post()
            });
            assert!(!may_post());
            (0..9).for_each(|_| team.barrier().wait().unwrap());
            job.wait_until(may_post).unwrap();
            assert_eq!(descriptors(), before);
            job.finish().wait().unwrap();
        });
    }

    #[test]
    fn a_rank_without_a_network_is_unreachable_from_the_start_and_still_heard_through_the_launcher()
    {
        const PING: Rpc<(), ()> = Rpc::new("ping");
        Ranks::new(3).run(|| {
            let is_offline = std::env::var("PMI_RANK").unwrap() == "0";
            let builder = Job::builder()
                .shm(false)
                .allow_offline(true)
                .on(PING, |_, ()| {});
            let job = builder
                .iface(if is_offline { "absent0" } else { "lo" })
                .start()
                .unwrap();
            assert_eq!(job.info().offline.is_some(), is_offline);
            for peer in (0..3).filter(|&peer| peer != job.rank()) {
                let error = job.call(peer, PING, &()).wait().err();
                let names_cause = error.map(|it| it.to_string().contains("no interface absent0"));
                assert_eq!(names_cause, (is_offline || peer == 0).then_some(true));
            }
            for round in 0..2 {
                let all = job
                    .launcher_all_gather(&vec![round; 700 * job.rank()])
                    .unwrap();
                assert_eq!(all, [0, 700, 1400].map(|len| vec![round; len]));
            }
            assert!(job.world().barrier().wait().is_err());
            assert!(job.finish().wait().is_err());
            assert_eq!(job.launcher_all_gather(&[]), Err(crate::Error::Finished));
        });
    }

    #[test]
    fn the_programs_threads_get_a_lane_each_whatever_the_runtimes_threads_do() {
        const PING: Rpc<(), ()> = Rpc::new("ping");
        Ranks::new(2).run(|| {
            let job = Job::builder()
                .lanes(3)
                .on(PING, |_, ()| {})
                .start()
                .unwrap();
            let call = job.call(1 - job.rank(), PING, &());
            // Meanwhile the runtime's own threads connect, and run the handler.
            while job.counters().messages_handled == 0 {
                thread::yield_now();
            }
            let (lane, both_live) = (|| job.runtime().progress().current(), Barrier::new(2));
            for _ in 0..3 {
                let worker = || (lane(), both_live.wait()).0;
                let mut lanes = thread::scope(|scope| {
                    [scope.spawn(worker), scope.spawn(worker)].map(|it| it.join().unwrap())
                });
                lanes.sort_unstable();
                assert_eq!((lane(), lanes), (0, [1, 2]));
            }
            call.wait().unwrap();
            job.finish().wait().unwrap();
        });
    }
}
