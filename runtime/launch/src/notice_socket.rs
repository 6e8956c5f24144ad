//! The launcher's end of a rank's socket for notices. [`farside_common::notices`] has its lines.

use std::io::{self, Read};
use std::os::unix::net::UnixStream;

use farside_common::notices::{LONGEST_ANSWER, RankLine, take_lines};
use farside_common::poll::send_now;

use super::protocol::HostReport;

/// Of one read, and so of what a rank that writes without end can make the launcher hold.
const LONGEST_READ: usize = 8 * LONGEST_ANSWER;

pub(super) struct NoticeSocket {
    rank: usize,
    socket: UnixStream,
    /// How many bytes of the host's notices the rank has been sent.
    sent: usize,
    unread: Vec<u8>,
    /// Of the answer that is coming in.
    waits: Vec<String>,
}

impl NoticeSocket {
    /// Also gives the rank's end.
    pub(super) fn pair(rank: usize) -> io::Result<(Self, UnixStream)> {
        let (socket, theirs) = UnixStream::pair()?;
        socket.set_nonblocking(true)?;
        let ours = Self {
            rank,
            socket,
            sent: 0,
            unread: Vec::new(),
            waits: Vec::new(),
        };
        Ok((ours, theirs))
    }

    /// Sends what fits of the rest of `notices`, which only ever grow.
    pub(super) fn send(&mut self, notices: &[u8]) {
        if self.sent < notices.len() {
            self.sent += send_now(&self.socket, &notices[self.sent..]);
        }
    }

    /// Reports what the rank has said since the last call. Never blocks.
    pub(super) fn receive(&mut self, report: impl Fn(HostReport)) {
        let room = LONGEST_READ - self.unread.len();
        let _ = (&self.socket)
            .take(room as u64)
            .read_to_end(&mut self.unread);
        for line in take_lines(&mut self.unread).lines() {
            match RankLine::parse(line) {
                Some(RankLine::Unreachable(peer)) => {
                    report(HostReport::Unreachable(self.rank, peer));
                }
                Some(RankLine::Wait(text)) if self.waits.len() < LONGEST_ANSWER => {
                    self.waits.push(text.into());
                }
                Some(RankLine::End(serial)) => {
                    let waits = std::mem::take(&mut self.waits);
                    report(HostReport::Waits(self.rank, serial, waits));
                }
                Some(RankLine::Votes(agreement)) => report(HostReport::Votes(self.rank, agreement)),
                Some(RankLine::Wait(_)) | None => {}
            }
        }
    }
}
