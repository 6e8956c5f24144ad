//! Running handlers, with no lock held, and sending what they answer.

use std::sync::atomic::Ordering::Release;

use super::Core;
use super::lane::{Lane, State};
use super::receive::{Delivery, Tray};
use super::seat::{Me, Seat, as_handler};
use super::table::OpId;
use crate::handlers::Handler;
use crate::protocol::wire::{Kind, Label, Lone};
use crate::{Context, Message, Reply, Result};

/// Where a message came from, and so where its answer goes.
#[derive(Clone, Copy)]
pub(crate) struct Origin {
    pub core: &'static Core,
    pub rank: usize,
    pub(super) lane: &'static Lane,
    pub(super) link: usize,
    /// The sender's thread.
    pub(super) thread: u16,
}

impl Origin {
    /// Queues an answer. It leaves at once, unless more answers are about to join it.
    #[inline]
    pub(super) fn respond(&self, write: impl FnOnce(&mut State)) -> Result<()> {
        let mut state = self.lane.lock();
        state.links[self.link].check()?;
        write(&mut state);
        if self.answers_at_once(&state) {
            state.flush_only(self.core, self.link, true);
        } else if state.links[self.link].channel.has_full_packet() {
            state.flush_only(self.core, self.link, false);
        }
        self.core.leave_lane(state);
        Ok(())
    }

    #[inline]
    pub fn reply(&self, code: u16, args: &[u64], payload: &[u8]) -> Result<()> {
        let label = Label {
            kind: Kind::Reply,
            code,
            thread: self.thread,
        };
        self.respond(|state| {
            state.counters.messages_sent += 1;
            let record = Lone {
                label,
                words: args,
                payload,
            };
            state.send_or_push(self.link, &record, self.answers_at_once(state));
        })
    }

    #[inline]
    fn answers_at_once(&self, state: &State) -> bool {
        state.arrivals.is_empty() || !self.core.directory.info.coalesce
    }
}

/// The sender of a typed message. The message counts as handled once this is dropped, and a caller
/// that has had no answer by then gets an error.
pub(crate) struct Caller {
    origin: Origin,
    code: u16,
    /// `None` if no answer is wanted.
    op: Option<OpId>,
    is_answered: bool,
    pub is_async: bool,
}

impl Caller {
    pub fn wants_answer(&self) -> bool {
        self.op.is_some()
    }

    /// Gives the serialised result, or the reason why there is none.
    pub fn answer(mut self, result: Result<Vec<u8>, String>) {
        self.conclude(result);
    }

    fn conclude(&mut self, result: Result<Vec<u8>, String>) {
        self.is_answered = true;
        let Self { origin, code, .. } = *self;
        let Some(op) = self.op else {
            return result.map_or_else(|cause| origin.note_unheard_failure(code, cause), drop);
        };
        let (kind, data) = match &result {
            Ok(answer) => (Kind::Answer, &answer[..]),
            Err(cause) => (Kind::Failure, cause.as_bytes()),
        };
        // It fails only if the caller's rank has.
        let _ = origin.respond(|state| {
            state.counters.handler_panics += u64::from(result.is_err());
            state.push_whole(
                origin.link,
                Label {
                    kind,
                    code,
                    thread: 0,
                },
                &[op.0],
                data,
            );
        });
    }
}

impl Drop for Caller {
    fn drop(&mut self) {
        if !self.is_answered {
            self.conclude(Err("its executor dropped it before it ended".into()));
        }
        let Origin { core, lane, .. } = self.origin;
        lane.tally.messages_handled.fetch_add(1, Release);
        if self.is_async {
            core.conditions.review();
        }
    }
}

impl Origin {
    /// A handler failed, and its sender is not waiting to hear of it.
    #[cold]
    fn note_unheard_failure(&self, code: u16, cause: String) {
        let core = self.core;
        self.lane.lock().counters.handler_panics += 1;
        core.report_later(core.handlers.failure(code, core.directory.rank, cause));
    }
}

impl Core {
    /// Returns how many messages the caller must count as handled.
    #[inline(always)]
    pub(super) fn dispatch(
        &'static self,
        me: &Me,
        lane: &'static Lane,
        delivery: Delivery,
        tray: &mut Tray,
    ) -> u64 {
        let Delivery {
            label,
            link,
            sender,
        } = delivery;
        let origin = Origin {
            core: self,
            rank: sender,
            lane,
            link,
            thread: label.thread,
        };
        let context = Context::new(self, sender);
        let message = || Message {
            args: &tray.words[..tray.word_count],
            payload: &tray.payload[..tray.payload_len],
            landed: tray.landed.clone(),
        };
        let ran = match (label.kind, self.handlers.get(label.code)) {
            (Kind::Request | Kind::LongRequest, Some(Handler::Request(handler))) => {
                as_handler(|| handler(&context, &message(), Reply::new(&origin)))
            }
            (Kind::Reply | Kind::LongReply, Some(Handler::Reply(handler))) => {
                let ran = as_handler(|| handler(&context, &message()));
                if label.thread != me.name
                    && let Some(asker) = Seat::named(label.thread)
                {
                    lane.desk.expect_back(&asker);
                    asker.signal();
                }
                ran
            }
            _ => {
                self.dispatch_other(origin, label, tray);
                return 0;
            }
        };
        if let Err(cause) = ran {
            origin.note_unheard_failure(label.code, cause);
        }
        1
    }

    #[inline(never)]
    fn dispatch_other(&'static self, origin: Origin, label: Label, tray: &mut Tray) {
        let whole = tray.whole.take();
        let data = whole
            .as_deref()
            .unwrap_or(&tray.payload[..tray.payload_len]);
        let [first, second, third, fourth, ..] = tray.words;
        match (label.kind, self.handlers.get(label.code)) {
            (Kind::Call | Kind::Tell, Some(Handler::Typed(handler, _))) => {
                let op = (label.kind == Kind::Call).then_some(OpId(first));
                let caller = Caller {
                    origin,
                    code: label.code,
                    op,
                    is_answered: false,
                    is_async: false,
                };
                // The user's panics are caught inside. Only an executor's could come out here.
                let _ = as_handler(|| handler(Context::new(self, origin.rank), data, caller));
            }
            (Kind::Collective, _) => {
                let header = [first, second, third, fourth];
                let data =
                    whole.unwrap_or_else(|| tray.payload[..tray.payload_len].to_vec().into());
                // A user's reduction may run in here.
                if as_handler(|| self.collectives.deliver(origin.rank, header, data)) != Ok(true) {
                    origin.lane.lock().count_malformed();
                }
                let handled = &origin.lane.tally.collective_messages_handled;
                handled.fetch_add(u64::from(label.code != 0), Release);
            }
            _ => {
                if let Some(region) = tray.signalled.take() {
                    region.wake_signalled();
                }
            }
        }
    }
}
