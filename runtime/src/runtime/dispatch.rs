//! Takes the lanes' events to the handlers, the collectives and the segments.

use super::control::ControlMessage;
use super::tasks::CallKey;
use super::{Caller, Handler, Runtime};
use crate::Error;
use crate::lane::{Counter, Event, Lanes, Scratch};
use crate::progress::{Dispatcher, as_handler};
use crate::protocol::window::WindowKind;
use crate::protocol::wire::Kind;

impl Dispatcher for Runtime {
    fn dispatch(&'static self, event: &Event, scratch: &mut Scratch) -> bool {
        match (event.kind, self.handlers.get(event.code)) {
            (Kind::Request, Some(Handler::Request(handler)))
            | (Kind::Reply, Some(Handler::Reply(handler))) => {
                run_plain(self, event, || handler(self, &event.origin, scratch));
                true
            }
            (
                Kind::OneWay,
                Some(Handler::Typed {
                    run_one_way: Some(run),
                    ..
                }),
            ) if scratch.is_plain() => {
                if let Ok(Err(cause)) | Err(cause) =
                    as_handler(|| run(self, &event.origin, scratch.payload()))
                {
                    note_unheard_failure(self, event, cause);
                }
                true
            }
            _ => dispatch_other(self, event, scratch),
        }
    }

    fn report(&self, error: Error) {
        self.report_later(error);
    }
}

#[inline(always)]
fn run_plain(runtime: &Runtime, event: &Event, handler: impl FnOnce()) {
    if let Err(cause) = as_handler(handler) {
        note_unheard_failure(runtime, event, cause);
    }
}

#[inline(never)]
fn dispatch_other(runtime: &'static Runtime, event: &Event, scratch: &mut Scratch) -> bool {
    let (progress, origin, large) = (&runtime.progress, event.origin, scratch.take_large());
    match (
        event.kind,
        runtime.handlers.get(event.code),
        scratch.words(),
    ) {
        (Kind::LongRequest, Some(Handler::Request(handler)), _)
        | (Kind::LongReply, Some(Handler::Reply(handler)), _) => {
            run_plain(runtime, event, || handler(runtime, &origin, scratch));
            progress.with(origin.local_lane, |it| {
                it.count_long_handled(origin.connection, scratch)
            });
            return true;
        }
        (Kind::Call | Kind::OneWay, Some(Handler::Typed { run, .. }), words) => {
            let token = words.first().copied().filter(|_| event.kind == Kind::Call);
            let caller = Caller::new(runtime, event, token);
            // The user's panics are caught inside. Only an executor's could come out here.
            let _ = as_handler(|| run(caller, large.as_deref().unwrap_or(scratch.payload())));
        }
        (Kind::Call | Kind::OneWay, Some(Handler::Methods), words) => {
            let token = words.first().copied().filter(|_| event.kind == Kind::Call);
            let (caller, bytes) = (
                Caller::new(runtime, event, token),
                large.as_deref().unwrap_or(scratch.payload()),
            );
            let _ = as_handler(|| match *words {
                [.., 0, region] => match runtime.segments.update(progress, region, bytes) {
                    Some(answer) => caller.answer(Ok(answer)),
                    None => caller.refuse(),
                },
                [.., object, method] => runtime.registry.deliver(caller, [object, method], bytes),
                _ => caller.refuse(),
            });
        }
        (Kind::Cancel, _, &[token]) => runtime.tasks.cancel(CallKey::new(&origin, token)),
        (Kind::Control, ..) => {
            let bytes = large.as_deref().unwrap_or(scratch.payload());
            // A collective that it fails may run a user's reduction.
            if as_handler(|| ControlMessage::deliver(runtime, origin.rank, bytes)) != Ok(Some(())) {
                progress.with(origin.local_lane, |lane| lane.count_malformed());
            }
        }
        (Kind::Collective, _, &[team, sequence, fingerprint, tag]) => {
            let envelope = [team, sequence, fingerprint, tag];
            let data = large.unwrap_or_else(|| scratch.payload().to_vec().into());
            // A user's reduction may run in here.
            match as_handler(|| runtime.matching.deliver(origin.rank, envelope, data)) {
                Ok(Some(0)) => {}
                Ok(Some(early)) => runtime.load.budget(WindowKind::Collectives).charge(early),
                _ => progress.with(origin.local_lane, |lane| lane.count_malformed()),
            }
            let is_counted = event.code != 0;
            (progress.counts(origin.local_lane))
                .add_shared(Counter::CollectivesHandled, is_counted.into());
        }
        (Kind::Signal, _, &[_, region, offset, ..]) => {
            let signals = runtime.segments.signals(region);
            signals.inspect(|signals| signals.wake(progress, offset as usize / 8));
        }
        _ => {}
    }
    false
}

/// A handler failed, and its sender is not waiting to hear of it.
#[cold]
pub(super) fn note_unheard_failure(runtime: &Runtime, event: &Event, cause: String) {
    (runtime.progress.counts(event.origin.local_lane)).add_shared(Counter::HandlerPanics, 1);
    runtime.report_later((runtime.handlers).failure(event.code, runtime.topology.rank, cause));
}
