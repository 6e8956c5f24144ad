//! Reads a rank's output and cuts it into whole lines.

use std::fs::File;
use std::io::Read;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};

use farside_common::locked;
use farside_common::poll::readable;

use super::protocol::OutputStream;

/// A longer line is passed on in pieces.
const MAX_LINE: usize = 1 << 20;
/// How much of a host's output may be on its way to the launcher's reader.
const WINDOW: usize = 1 << 20;
const READ_SIZE: usize = 64 << 10;
/// After a rank has ended. Enough to empty a pipe, and not to follow a daemon for ever.
const LAST_READS: usize = 32;
/// On a terminal, how long a progress bar or a prompt waits for a newline.
const TERMINAL_DELAY: Duration = Duration::from_millis(20);
const IDLE_CHECK: Duration = Duration::from_millis(500);

/// Window flow control: if the launcher's output is read slowly, only the ranks that print wait.
#[derive(Default)]
pub(super) struct OutputWindow {
    unprinted: Mutex<usize>,
    room: Condvar,
}

impl OutputWindow {
    pub(super) fn take(&self, bytes: usize) {
        let unprinted = locked(&self.unprinted);
        let waited = self.room.wait_while(unprinted, |it| *it >= WINDOW);
        *waited.unwrap_or_else(PoisonError::into_inner) += bytes;
    }

    pub(super) fn give_back(&self, bytes: usize) {
        let mut unprinted = locked(&self.unprinted);
        *unprinted = unprinted.saturating_sub(bytes);
        self.room.notify_all();
    }
}

/// One of a rank's outputs.
pub(super) struct OutputPipe {
    file: File,
    stream: OutputStream,
    is_terminal: bool,
    unfinished: Vec<u8>,
    unfinished_since: Instant,
}

impl OutputPipe {
    pub(super) fn new(fd: impl Into<OwnedFd>, stream: OutputStream, is_terminal: bool) -> Self {
        Self {
            file: File::from(fd.into()),
            stream,
            is_terminal,
            unfinished: Vec::new(),
            unfinished_since: Instant::now(),
        }
    }

    /// Returns false at the end, which a terminal signals with an error.
    fn read(&mut self, buffer: &mut [u8], emit: &mut impl FnMut(OutputStream, Vec<u8>)) -> bool {
        let count = self.file.read(buffer).unwrap_or(0);
        let newline = buffer[..count].iter().rposition(|&byte| byte == b'\n');
        let (whole, rest) = buffer[..count].split_at(newline.map_or(0, |at| at + 1));
        self.unfinished.extend_from_slice(whole);
        if !whole.is_empty() || count == 0 || self.unfinished.len() >= MAX_LINE {
            self.flush(emit);
        }
        if self.unfinished.is_empty() {
            self.unfinished_since = Instant::now();
        }
        self.unfinished.extend_from_slice(rest);
        count > 0
    }

    fn flush(&mut self, emit: &mut impl FnMut(OutputStream, Vec<u8>)) {
        if !self.unfinished.is_empty() {
            emit(self.stream, std::mem::take(&mut self.unfinished));
        }
    }

    fn has_partial_terminal_line(&self) -> bool {
        self.is_terminal && !self.unfinished.is_empty()
    }
}

/// Runs until every pipe is closed, or the rank has `ended` and they are empty.
pub(super) fn capture(
    mut pipes: Vec<OutputPipe>,
    ended: &AtomicBool,
    mut emit: impl FnMut(OutputStream, Vec<u8>),
) {
    let mut buffer = vec![0; READ_SIZE];
    let mut last_reads = 0;
    while !pipes.is_empty() && last_reads < LAST_READS {
        let ended = ended.load(Ordering::Acquire);
        let is_partial = pipes.iter().any(OutputPipe::has_partial_terminal_line);
        let timeout = match ended || is_partial {
            true => TERMINAL_DELAY,
            false => IDLE_CHECK,
        };
        let fds = pipes.iter().map(|pipe| pipe.file.as_fd());
        let ready: Vec<_> = readable(fds, timeout).collect();
        if ended && !ready.contains(&true) {
            break;
        }
        last_reads += usize::from(ended);
        let mut ready = ready.into_iter();
        pipes.retain_mut(|pipe| {
            let open = ready.next() == Some(false) || pipe.read(&mut buffer, &mut emit);
            if pipe.has_partial_terminal_line() && pipe.unfinished_since.elapsed() >= TERMINAL_DELAY
            {
                pipe.flush(&mut emit);
            }
            open
        });
    }
    pipes.iter_mut().for_each(|pipe| pipe.flush(&mut emit));
}
