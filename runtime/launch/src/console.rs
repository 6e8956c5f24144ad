//! The launcher's own standard streams: ranks' output goes out, and input goes to rank 0.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use farside_common::locked;
use farside_common::poll::until_readable;

use super::protocol::{OutputStream, Terminal};
use crate::os::terminal;

const INPUT_CHECK: Duration = Duration::from_millis(100);

/// Collects both streams of every rank in place of printing them.
pub(crate) type Transcript = Arc<Mutex<Vec<u8>>>;

pub(super) struct Printer {
    tag: bool,
    transcript: Option<Transcript>,
    /// For each stream, the rank whose last line has no newline yet.
    open_line: [Option<usize>; 2],
}

impl Printer {
    pub fn new(tag: bool, transcript: Option<Transcript>) -> Self {
        Self {
            tag,
            transcript,
            open_line: [None; 2],
        }
    }

    /// Fails only if standard output does: a job does not depend on its diagnostics.
    pub fn print(&mut self, rank: usize, stream: OutputStream, bytes: &[u8]) -> io::Result<()> {
        let open_line = &mut self.open_line[stream as usize];
        let mut text = Vec::with_capacity(bytes.len());
        if open_line.take_if(|writer| *writer != rank).is_some() {
            text.push(b'\n');
        }
        for line in bytes.split_inclusive(|&byte| byte == b'\n') {
            if self.tag && open_line.is_none() {
                write!(text, "[{rank}] ")?;
            }
            text.extend_from_slice(line);
            *open_line = (!line.ends_with(b"\n")).then_some(rank);
        }
        match (&self.transcript, stream) {
            (Some(all), _) => locked(all).extend(text),
            (None, OutputStream::Err) => drop(io::stderr().write_all(&text)),
            (None, OutputStream::Out) => {
                let mut out = io::stdout().lock();
                out.write_all(&text)?;
                out.flush()?;
            }
        }
        Ok(())
    }
}

/// Prints lines of the launcher's own, apart from the [`Printer`], which a full pipe may hold up.
pub(super) fn announce(lines: &[String], transcript: Option<&Transcript>) {
    let text: String = lines.iter().map(|it| format!("farside: {it}\n")).collect();
    match transcript {
        Some(all) => locked(all).extend(text.bytes()),
        None => drop(io::stderr().write_all(text.as_bytes())),
    }
}

pub(super) fn terminal() -> Option<Terminal> {
    let (stdout, stderr) = (terminal::size(io::stdout()), terminal::size(io::stderr()));
    Some(Terminal {
        size: stderr.or(stdout)?,
        stdout: stdout.is_some(),
        stderr: stderr.is_some(),
    })
}

/// Sends standard input on a piece at a time, each after the last was `taken`, and an empty piece
/// at its end. Stops reading once the sender of `taken` is dropped.
pub(super) fn forward_input(taken: &Receiver<()>, send: impl Fn(Vec<u8>)) {
    // `Stdin` has a buffer of its own, which `poll` could not see into.
    let Ok(mut input) = io::stdin().as_fd().try_clone_to_owned().map(File::from) else {
        return send(Vec::new());
    };
    let mut buffer = vec![0; 64 << 10];
    loop {
        let in_background = terminal::in_background(&input);
        let ready = !in_background && until_readable([input.as_fd()], INPUT_CHECK);
        let pause = if in_background {
            INPUT_CHECK
        } else {
            Duration::ZERO
        };
        if taken.recv_timeout(pause) == Err(RecvTimeoutError::Disconnected) {
            return;
        }
        if ready && !terminal::in_background(&input) {
            let count = input.read(&mut buffer).unwrap_or(0);
            send(buffer[..count].to_vec());
            if count == 0 || taken.recv().is_err() {
                return;
            }
        }
    }
}
