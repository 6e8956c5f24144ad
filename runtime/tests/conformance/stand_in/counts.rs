//! What steady traffic on an adapter costs, in calls and not in time.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::sync::atomic::Ordering::SeqCst;

use farside::{Group, Job, Segment, WaitMode};

use super::counter;
use crate::messages::{NOTE, NOTES};
use crate::setup::Setup;
use crate::support::{Checked, Tally, assert_same, local, noise, without_polling_until};

const LONGEST: usize = 64 << 10;

thread_local! {
    static ALLOCATIONS: Cell<u64> = const { Cell::new(0) };
}

struct CountingAllocator;

#[global_allocator]
static ALLOCATOR: CountingAllocator = CountingAllocator;

// SAFETY: it is the system's allocator, and the count has no destructor and allocates nothing.
unsafe impl GlobalAlloc for CountingAllocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller's promises are the same.
        unsafe { System.alloc(layout) }
    }
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: as above.
        unsafe { System.alloc_zeroed(layout) }
    }
    unsafe fn realloc(&self, old: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: as above.
        unsafe { System.realloc(old, layout, size) }
    }
    unsafe fn dealloc(&self, old: *mut u8, layout: Layout) {
        // SAFETY: as above.
        unsafe { System.dealloc(old, layout) }
    }
}

static GETRANDOM_CALLS: Tally = Tally::new();

/// From now on, `getrandom` on any thread is counted and not carried out. It takes a seccomp filter,
/// as rustix makes its system calls without the C library.
fn trap_getrandom() {
    use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_LD, BPF_RET, BPF_W};
    extern "C" fn count(_: libc::c_int) {
        GETRANDOM_CALLS.add(1);
    }
    let step = |code: u32, k, jf| libc::sock_filter {
        code: code as u16,
        jt: 0,
        jf,
        k,
    };
    let mut steps = [
        // The number of the call comes first.
        step(BPF_LD | BPF_W | BPF_ABS, 0, 0),
        step(BPF_JMP | BPF_JEQ, libc::SYS_getrandom as u32, 1),
        step(BPF_RET, libc::SECCOMP_RET_TRAP, 0),
        step(BPF_RET, libc::SECCOMP_RET_ALLOW, 0),
    ];
    let program = libc::sock_fprog {
        len: steps.len() as u16,
        filter: steps.as_mut_ptr(),
    };
    rustix::thread::set_no_new_privs(true).unwrap();
    // SAFETY: the handler only adds to an atomic, the kernel copies the program, and the last call
    // has no buffer.
    unsafe {
        libc::signal(libc::SIGSYS, count as *const () as libc::sighandler_t);
        let (mode, all_threads) = (
            libc::SECCOMP_SET_MODE_FILTER,
            libc::SECCOMP_FILTER_FLAG_TSYNC,
        );
        let status = libc::syscall(libc::SYS_seccomp, mode, all_threads, &raw const program);
        assert_eq!(status, 0, "{}", std::io::Error::last_os_error());
        libc::syscall(libc::SYS_getrandom, 0usize, 0usize, 0usize);
    }
    assert_eq!(GETRANDOM_CALLS.get(), 1, "the filter counts nothing");
}

/// Rank 0 runs `work` against rank 1, which waits in a barrier.
fn on_rank_0(setup: &Setup, wait: WaitMode, work: impl FnOnce(&Job, &Segment<u8>) -> Checked) {
    setup.run(setup.ranks_of(2), || {
        let job = crate::start(setup.builder().lanes(1).wait(wait))?;
        setup.confirm(&job);
        let data = job.alloc::<u8>(16 * LONGEST).wait()?;
        if job.rank() == 0 {
            work(&job, &data)?;
        }
        job.barrier().wait()?;
        Ok(job.finish().wait()?)
    });
}

/// Ten puts and ten gets of one length, from and to each kind of memory.
fn put_and_get(data: &Segment<u8>, round: usize) -> Checked {
    let (remote, len) = (data.at(1), 8 << (round % 14));
    let bytes = |slot| noise(round + slot, len);
    let puts = Group::from_iter((0..8).map(|slot| remote.put(slot * LONGEST, bytes(slot))));
    let owned = remote.put_owned(8 * LONGEST, bytes(8).to_vec());
    data.write(0, bytes(9))?;
    remote.put_from(9 * LONGEST, data, 0..len).wait()?;
    let (_, buffer) = (puts.wait()?, owned.wait()?);

    let gets = Group::from_iter((2..10).map(|slot| remote.get(slot * LONGEST, len)));
    let into = remote.get_into(LONGEST, buffer);
    remote.get_to(0, data, 0..len).wait()?;
    let all = [vec![local(data, 0, len), into.wait()?], gets.wait()?].concat();
    (all.iter().enumerate()).for_each(|(slot, got)| assert_same(got, bytes(slot)));
    Ok(())
}

pub fn steady_transfers_register_nothing_and_draw_no_key(setup: &Setup) {
    on_rank_0(setup, WaitMode::Adaptive, |_, data| {
        (0..14).try_for_each(|round| put_and_get(data, round))?;
        let counts = || ["registrations", "writes"].map(|name| counter(name).load(SeqCst));
        let [registrations, writes] = counts();
        assert!(registrations > 0);
        trap_getrandom();
        (0..500).try_for_each(|round| put_and_get(data, round))?;
        assert_eq!(counts(), [registrations, writes + 5000]);
        assert_eq!(GETRANDOM_CALLS.get(), 1);
        Ok(())
    });
}

pub fn a_small_put_allocates_nothing(setup: &Setup) {
    // Each wait polls and then sleeps.
    on_rank_0(setup, WaitMode::Sleep, |_, data| {
        let allocations = |puts: u64| -> Checked<u64> {
            let before = ALLOCATIONS.get();
            for word in 0..puts {
                data.at(1).put(0, &word.to_le_bytes()).wait()?;
            }
            Ok(ALLOCATIONS.get() - before)
        };
        assert!(allocations(200)? > 0, "the first puts make their tables");
        // A list may be used first in any batch, as when a wait first outlasts its polling.
        let batches = (0..10)
            .map(|_| allocations(1000))
            .collect::<Checked<Vec<_>>>()?;
        assert!(
            batches.contains(&0) && batches.iter().sum::<u64>() < 5,
            "{batches:?}"
        );
        assert_same(&data.at(1).get(0, 8).wait()?, &999u64.to_le_bytes());
        Ok(())
    });
}

pub fn a_burst_of_puts_shares_a_read(setup: &Setup) {
    const PUTS: usize = 50;
    on_rank_0(setup, WaitMode::Adaptive, |_, data| {
        let cost = |puts| -> Checked<[u64; 2]> {
            let counts = || ["writes", "reads"].map(|name| counter(name).load(SeqCst));
            let [writes, reads] = counts();
            Group::from_iter((0..puts).map(|nth| data.at(1).put(8 * nth, noise(nth, 8)))).wait()?;
            Ok([counts()[0] - writes, counts()[1] - reads])
        };
        assert_eq!(cost(1)?, [1, 1]);
        // The progress thread ends a burst if this one loses its core halfway.
        let least = (0..20).map(|_| cost(PUTS)).collect::<Checked<Vec<_>>>()?;
        assert_eq!(least.into_iter().min(), Some([PUTS as u64, 1]));
        Ok(())
    });
}

/// Offering `FI_MR_LOCAL` to a provider that can do without would send it through the pool in pieces.
pub fn a_long_put_is_one_write(setup: &Setup) {
    on_rank_0(setup, WaitMode::Adaptive, |_, data| {
        let bytes = noise(0, data.len()).to_vec();
        data.at(1).put_owned(0, bytes).wait()?;
        assert_eq!(counter("writes").load(SeqCst), 1);
        Ok(())
    });
}

/// With no descriptor the target polls on a timer, which only packets keep short. The data moves
/// only when it polls.
pub fn a_long_put_keeps_its_sleeping_target_awake(setup: &Setup) {
    const MEBIBYTES: usize = 32;
    setup.run(setup.ranks_of(2), || {
        let job = crate::start(setup.builder().lanes(1))?;
        let data = job.alloc::<u8>(MEBIBYTES << 20).wait()?;
        let last = (MEBIBYTES - 1) << 20;
        let before = job.counters().packets_received;
        job.barrier().wait()?;
        if job.rank() == 0 {
            data.write(last, noise(0, 1 << 20))?;
            data.at(1).put_from(0, &data, 0..data.len()).wait()?;
            job.request_short(1, NOTE, &[]).wait()?;
        } else {
            without_polling_until(|| NOTES.get() == 1);
            assert_same(&local(&data, last, 1 << 20), noise(0, 1 << 20));
            let packets = job.counters().packets_received - before;
            assert!(packets >= MEBIBYTES as u64, "only {packets} packets came");
        }
        Ok(job.finish().wait()?)
    });
}
