//! A rank's end of the socket on which our launcher tells of deaths, and asks what the rank waits
//! for. [`farside_common::notices`] has its lines.

use std::io::{self, Read};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;

use farside_common::notices::{LONGEST_ANSWER, LauncherLine, RankLine, take_lines};
use farside_common::poll::send_now;

/// What an answer keeps free for its last two lines.
const ANSWER_RESERVE: usize = 128;

/// What a rank tells the launcher unasked.
pub(crate) struct Reports {
    socket: UnixStream,
    has_named_peer: bool,
}

impl Reports {
    /// Names the first unreachable peer to the launcher, which cannot see a cut link and would
    /// otherwise blame only the first rank to exit.
    pub(crate) fn unreachable(&mut self, rank: usize) {
        if !std::mem::replace(&mut self.has_named_peer, true) {
            send_now(
                &self.socket,
                RankLine::Unreachable(rank).to_string().as_bytes(),
            );
        }
    }

    /// This rank enters an agreement. If it dies, the launcher tells the others of that.
    pub(crate) fn vote(&mut self, agreement: u64) {
        send_now(
            &self.socket,
            RankLine::Votes(agreement).to_string().as_bytes(),
        );
    }
}

#[derive(Debug, PartialEq)]
pub(crate) enum Notice {
    /// This rank has died, and how.
    Death(usize, String),
    /// A rank whose death comes next had entered this agreement, or without one may have any.
    Voted(usize, Option<u64>),
    /// The launcher wants an [answer](FailureNotices::answer).
    Report,
}

/// Readable whenever a rank has died, the launcher has, or it asks for a report.
#[derive(Debug)]
pub(crate) struct FailureNotices {
    socket: UnixStream,
    unread: Vec<u8>,
    size: usize,
    /// The serial number of the latest report, until it is answered.
    asked: Option<u64>,
}

impl FailureNotices {
    pub(crate) fn new(socket: UnixStream, size: usize) -> io::Result<Self> {
        socket.set_nonblocking(true)?;
        Ok(Self {
            socket,
            unread: Vec::new(),
            size,
            asked: None,
        })
    }

    pub(crate) fn reports(&self) -> Option<Reports> {
        Some(Reports {
            socket: self.socket.try_clone().ok()?,
            has_named_peer: false,
        })
    }

    /// The notices since the last call, or `None` once the launcher is gone. Never blocks.
    pub(crate) fn read(&mut self) -> Option<Vec<Notice>> {
        let open = matches!(
            self.socket.read_to_end(&mut self.unread),
            Err(cause) if cause.kind() == io::ErrorKind::WouldBlock
        );
        let mut notices = Vec::new();
        for line in take_lines(&mut self.unread).lines() {
            match LauncherLine::parse(line) {
                Some(LauncherLine::Death(rank, how)) if rank < self.size => {
                    notices.push(Notice::Death(rank, how.to_owned()));
                }
                Some(LauncherLine::Voted(rank, name)) if rank < self.size => {
                    notices.push(Notice::Voted(rank, name));
                }
                Some(LauncherLine::Report(serial)) => {
                    self.asked = Some(serial);
                    notices.push(Notice::Report);
                }
                _ => {}
            }
        }
        (open || !notices.is_empty()).then_some(notices)
    }

    /// Sends as many of the `waits` as fit, if [`Self::read`] met a request for them. Never blocks.
    pub(crate) fn answer(&mut self, waits: Vec<String>) {
        let Some(serial) = self.asked.take() else {
            return;
        };
        let (mut answer, mut left_out) = (String::new(), 0);
        for wait in waits {
            match RankLine::Wait(&wait).to_string() {
                line if answer.len() + line.len() + ANSWER_RESERVE > LONGEST_ANSWER => {
                    left_out += 1
                }
                line => answer += &line,
            }
        }
        if left_out > 0 {
            answer += &RankLine::Wait(&format!("{left_out} more waits")).to_string();
        }
        answer += &RankLine::End(serial).to_string();
        send_now(&self.socket, answer.as_bytes());
    }
}

impl AsFd for FailureNotices {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}
