//! Pseudo-terminals, which let rank 0 draw on the launcher's terminal from any host.

use std::io;
use std::os::fd::{AsFd, OwnedFd};

use rustix::pty::{self, OpenptFlags};
use rustix::termios::{self, OptionalActions, OutputModes};

/// Rows and columns, or `None` if this is no terminal.
pub(crate) fn size(terminal: impl AsFd) -> Option<(u16, u16)> {
    let size = termios::tcgetwinsize(terminal).ok()?;
    Some((size.ws_row, size.ws_col))
}

/// Whether reading this terminal would stop us, because the shell has us in the background.
pub(crate) fn in_background(terminal: impl AsFd) -> bool {
    termios::tcgetpgrp(terminal).is_ok_and(|owner| owner != rustix::process::getpgrp())
}

/// A pseudo-terminal that passes output through unchanged: the reading and the writing end.
pub(crate) fn open((rows, columns): (u16, u16)) -> io::Result<(OwnedFd, OwnedFd)> {
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let reader = pty::openpt(flags)?;
    pty::unlockpt(&reader)?;
    let writer = pty::ioctl_tiocgptpeer(&reader, flags)?;
    let mut size = termios::tcgetwinsize(&writer)?;
    (size.ws_row, size.ws_col) = (rows, columns);
    termios::tcsetwinsize(&writer, size)?;
    let mut modes = termios::tcgetattr(&writer)?;
    modes.output_modes.remove(OutputModes::OPOST);
    termios::tcsetattr(&writer, OptionalActions::Now, &modes)?;
    Ok((reader, writer))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_terminal_has_its_size_and_passes_newlines_unchanged() {
        let (reader, writer) = open((24, 100)).unwrap();
        assert_eq!(size(&writer), Some((24, 100)));
        assert!(!in_background(&writer));
        rustix::io::write(&writer, b"\n").unwrap();
        let mut first = [0];
        rustix::io::read(&reader, &mut first).unwrap();
        assert_eq!(first, *b"\n");
    }
}
