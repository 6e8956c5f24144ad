//! The lines on the socket between our launcher and a rank, beside PMI.
//!
//! The two may be of different releases. Each skips the lines that it does not know, and a rank
//! says nothing unasked but [`RankLine::Unreachable`] and [`RankLine::Votes`].

use std::fmt;

/// The bytes in a rank's answer to a [`LauncherLine::Report`]. A Unix socket takes so many whole or
/// not at all, so an answer is never cut, nor mixed with another thread's line.
pub const LONGEST_ANSWER: usize = 16 << 10;

/// From the launcher to a rank.
#[derive(Debug, PartialEq)]
pub enum LauncherLine<'a> {
    /// This rank has died, and how.
    Death(usize, &'a str),
    /// This rank, whose death comes next, had entered this agreement. Without one it may have any.
    Voted(usize, Option<u64>),
    /// Asks what the rank waits for, under a serial number.
    Report(u64),
}

impl<'a> LauncherLine<'a> {
    /// `None` for a line of another kind.
    pub fn parse(line: &'a str) -> Option<Self> {
        match line.split_once(' ')? {
            ("report", serial) => serial.parse().ok().map(Self::Report),
            ("voted", rest) => {
                let (rank, agreement) = rest.split_once(' ')?;
                Some(Self::Voted(rank.parse().ok()?, agreement.parse().ok()))
            }
            (rank, how) => Some(Self::Death(rank.parse().ok()?, how)),
        }
    }
}

/// With its newline.
impl fmt::Display for LauncherLine<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Death(rank, how) => writeln!(f, "{rank} {}", how.replace('\n', " ")),
            Self::Voted(rank, Some(agreement)) => writeln!(f, "voted {rank} {agreement}"),
            Self::Voted(rank, None) => writeln!(f, "voted {rank} any"),
            Self::Report(serial) => writeln!(f, "report {serial}"),
        }
    }
}

/// From a rank to the launcher.
#[derive(Debug, PartialEq)]
pub enum RankLine<'a> {
    /// The first peer that it knew to be unreachable.
    Unreachable(usize),
    /// It enters this agreement on who is left.
    Votes(u64),
    /// One thing that it waits for.
    Wait(&'a str),
    /// That was all, for the report of this serial number.
    End(u64),
}

impl<'a> RankLine<'a> {
    /// `None` for a line of another kind.
    pub fn parse(line: &'a str) -> Option<Self> {
        match line.split_once(' ') {
            Some(("wait", text)) => Some(Self::Wait(text)),
            Some(("votes", agreement)) => agreement.parse().ok().map(Self::Votes),
            Some(("end", serial)) => serial.parse().ok().map(Self::End),
            _ => line.trim().parse().ok().map(Self::Unreachable),
        }
    }
}

/// With its newline.
impl fmt::Display for RankLine<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unreachable(peer) => writeln!(f, "{peer}"),
            Self::Votes(agreement) => writeln!(f, "votes {agreement}"),
            Self::Wait(text) => writeln!(f, "wait {}", text.replace('\n', " ")),
            Self::End(serial) => writeln!(f, "end {serial}"),
        }
    }
}

/// Takes the whole lines from the front of `unread`.
pub fn take_lines(unread: &mut Vec<u8>) -> String {
    let last = unread.iter().rposition(|&byte| byte == b'\n');
    let lines: Vec<u8> = unread.drain(..last.map_or(0, |at| at + 1)).collect();
    String::from_utf8_lossy(&lines).into_owned()
}
