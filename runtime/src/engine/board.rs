//! The world team's collectives at the [board](crate::transport::board), in a job on one host.
//!
//! The first lane holds the board and polls it. The board only ever saves messages: a collective
//! that it does not settle goes on by its schedule, which finds and names what is wrong.

use std::collections::VecDeque;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Release;

use super::lane::{Guard, State};
use super::{Core, Promise};
use crate::memory::Span;
use crate::setup::Directory;
use crate::transport::board::{MAX_MEMBERS, Member, Notice, Stance};
use crate::{Op, Result};
use farside_common::mapping::{Handle, Mapping};

/// How often a call looks for the others before it makes a handle that can wait for them.
const LOOKS: u32 = 16;

/// Every member's value in rank order, or `None` if the collective needs its schedule.
type Values = Option<Vec<u64>>;

struct Pending {
    notice: Notice,
    /// The collectives after it, up to this sequence, are not for the board.
    passes_below: Option<u64>,
    resume: Box<dyn FnOnce(Values) + Send>,
}

pub(super) struct Board {
    pages: Mapping,
    member: Member,
    /// Only the first is posted.
    pending: VecDeque<Pending>,
    /// Members that still have to be woken, a bit for each.
    due: u64,
}

fn words(pages: &Mapping) -> &[AtomicU64] {
    Span::of(pages).atomics().expect("pages are aligned")
}

impl Board {
    /// Collective, at the start. Either all ranks get the board, or none does.
    pub fn share(directory: &Directory) -> Result<Option<Self>> {
        let Directory { rank, size, .. } = *directory;
        if directory.neighbours.len() < size || !(2..=MAX_MEMBERS).contains(&size) {
            return Ok(None);
        }
        let len = 8 * Member::board_words(size);
        let (own, handle) = (rank == 0)
            .then(|| Mapping::shared(len).ok())
            .flatten()
            .unzip();
        let handle = bytemuck::pod_collect_to_vec(handle.as_slice());
        let handle = directory.gather_at_start("board", Ok(handle))?;
        let handle = bytemuck::try_pod_read_unaligned::<Handle>(bytemuck::cast_slice(&handle));
        let pages = own.or_else(|| Mapping::attach(handle.ok()?, len).ok());
        let attached = directory.gather_at_start("attached", Ok(vec![pages.is_some().into()]))?;
        Ok(pages.filter(|_| !attached.contains(&0)).map(|pages| Self {
            pages,
            member: Member::new(rank, size),
            pending: VecDeque::new(),
            due: 0,
        }))
    }

    #[inline]
    fn post(&mut self, notice: &Notice) {
        self.due |= self.member.post(words(&self.pages), notice);
    }

    fn pass_below(&mut self, sequence: u64) {
        self.due |= self.member.pass_below(words(&self.pages), sequence);
    }

    /// Ends the posted `notice`, if it is decided.
    #[inline]
    fn conclude(&mut self, notice: &Notice) -> Option<Values> {
        match self.member.verdict(words(&self.pages), notice) {
            Stance::Absent => None,
            Stance::Agrees => Some(Some(self.member.collect(words(&self.pages), notice))),
            Stance::Declines => {
                self.pass_below(notice.sequence + 1);
                Some(None)
            }
        }
    }

    /// Takes the first pending collective if it is decided, and posts the next.
    fn advance(&mut self) -> Option<(Pending, Values)> {
        let notice = self.pending.front()?.notice;
        let values = self.conclude(&notice)?;
        let decided = self.pending.pop_front()?;
        if let Some(sequence) = decided.passes_below {
            self.pass_below(sequence);
        }
        if let Some(next) = self.pending.front().map(|next| next.notice) {
            self.post(&next);
        }
        Some((decided, values))
    }

    /// Whether it is safe to sleep.
    pub fn arm(&self) -> bool {
        let arm = |first: &Pending| self.member.arm(words(&self.pages), &first.notice);
        self.pending.front().is_none_or(arm)
    }
}

impl State {
    #[inline]
    pub fn waits_at_board(&self) -> bool {
        (self.board.as_ref()).is_some_and(|board| !board.pending.is_empty())
    }

    /// The ranks that the board is waiting for.
    pub fn absent_from_board(&self) -> Vec<usize> {
        let absent = |board: &Board| {
            let first = board.pending.front()?;
            Some(board.member.absent(words(&board.pages), &first.notice))
        };
        self.board.as_ref().and_then(absent).unwrap_or_default()
    }

    /// What a poll has to run, once the lane is unlocked, for a collective that is now decided.
    pub fn poll_board(&mut self, core: &Core) -> Option<impl FnOnce() + use<>> {
        let (decided, values) = self.board.as_mut()?.advance()?;
        self.wake_members(core);
        Some(|| (decided.resume)(values))
    }

    /// An empty packet wakes a member. What was held back for a fuller packet leaves too.
    #[inline]
    fn wake_members(&mut self, core: &Core) {
        let mut due = (self.board.as_mut()).map_or(0, |board| std::mem::take(&mut board.due));
        while due != 0 {
            if let Ok(link) = self.link_to(core, due.trailing_zeros() as usize) {
                self.links[link].channel.speak();
                self.mark_busy(link);
            }
            due &= due - 1;
        }
        self.flush(core);
    }
}

/// The board, held so that collectives reach it in the order in which they take their places.
pub(crate) struct Turn {
    core: &'static Core,
    state: Guard<'static>,
}

impl Turn {
    #[inline]
    fn board(&mut self) -> &mut Board {
        self.state.board.as_mut().expect("a turn has a board")
    }

    /// The collective at `sequence` is not for the board.
    pub fn pass(mut self, sequence: u64) {
        let board = self.board();
        match board.pending.back_mut() {
            Some(last) => last.passes_below = Some(sequence + 1),
            None => board.pass_below(sequence + 1),
        }
        self.end();
    }

    /// Posts `notice` if it is next. Gives the turn back unless the verdict comes at once.
    #[inline]
    pub fn meet(mut self, notice: &Notice) -> Result<Values, Self> {
        let looks = if self.core.directory.crowded {
            1
        } else {
            LOOKS
        };
        let board = self.board();
        if !board.pending.is_empty() {
            return Err(self);
        }
        board.post(notice);
        for _ in 0..looks {
            if let Some(values) = board.conclude(notice) {
                self.end();
                return Ok(values);
            }
            std::hint::spin_loop();
        }
        Err(self)
    }

    /// After [`Self::meet`]: has `resume` called with the verdict, with no lock held.
    pub fn wait<T: Send + 'static>(
        mut self,
        notice: Notice,
        resume: impl FnOnce(Values, Promise<T>) + Send + 'static,
    ) -> Op<T> {
        let (promise, op) = self.core.promise_within(&mut self.state);
        let handled = &self.core.lanes[0].tally.collective_messages_handled;
        // `finish` waits for it as for a message.
        self.state.collective_messages_sent += 1;
        self.board().pending.push_back(Pending {
            notice,
            passes_below: None,
            resume: Box::new(move |values| {
                resume(values, promise);
                handled.fetch_add(1, Release);
            }),
        });
        self.end();
        op
    }

    #[inline]
    fn end(mut self) {
        self.state.wake_members(self.core);
        self.core.leave_lane(self.state);
    }
}

impl Core {
    #[inline]
    pub fn turn_at_board(&'static self) -> Option<Turn> {
        let state = self.has_board.then(|| self.lanes[0].lock())?;
        (state.board.is_some()).then(|| Turn { core: self, state })
    }

    /// For good, since a rank has failed or this one is ending. The schedules report that.
    pub(super) fn leave_board(&self) {
        let mut state = self.lanes[0].lock();
        let Some(board) = &mut state.board else {
            return;
        };
        let first = board.pending.front().map(|first| first.notice);
        let mut values = first.and_then(|notice| board.conclude(&notice)).flatten();
        board.due |= board.member.leave(words(&board.pages));
        let pending = std::mem::take(&mut board.pending);
        state.wake_members(self);
        state.board = None;
        self.leave_lane(state);
        for each in pending {
            (each.resume)(values.take());
        }
    }
}
