//! The launcher's failure notices: one line each, the rank and then how it died.
//! The other way goes one line at most: the first rank that this one knew to be unreachable.

use std::io::{self, Read};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;

use farside_common::poll::send_now;

/// Names one unreachable peer to the launcher, which cannot see a cut link and would otherwise
/// blame only the first rank to exit.
pub(crate) struct UnreachableReport(UnixStream);

impl UnreachableReport {
    pub(crate) fn send(self, rank: usize) {
        send_now(&self.0, format!("{rank}\n").as_bytes());
    }
}

/// Readable whenever a rank has died, or the launcher has.
#[derive(Debug)]
pub(crate) struct FailureNotices {
    socket: UnixStream,
    unread: Vec<u8>,
    size: usize,
}

impl FailureNotices {
    pub(crate) fn new(socket: UnixStream, size: usize) -> io::Result<Self> {
        socket.set_nonblocking(true)?;
        Ok(Self {
            socket,
            unread: Vec::new(),
            size,
        })
    }

    pub(crate) fn report(&self) -> Option<UnreachableReport> {
        self.socket.try_clone().ok().map(UnreachableReport)
    }

    /// The notices since the last call, or `None` once the launcher is gone. Never blocks.
    pub(crate) fn read(&mut self) -> Option<Vec<(usize, String)>> {
        let open = matches!(
            self.socket.read_to_end(&mut self.unread),
            Err(cause) if cause.kind() == io::ErrorKind::WouldBlock
        );
        let whole = self.unread.iter().rposition(|&byte| byte == b'\n');
        let lines: Vec<u8> = self.unread.drain(..whole.map_or(0, |at| at + 1)).collect();
        let notices: Vec<_> = String::from_utf8_lossy(&lines)
            .lines()
            .filter_map(|line| {
                let (rank, how) = line.split_once(' ')?;
                let rank = rank.parse().ok().filter(|&rank| rank < self.size)?;
                Some((rank, how.to_owned()))
            })
            .collect();
        (open || !notices.is_empty()).then_some(notices)
    }
}

impl AsFd for FailureNotices {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}
