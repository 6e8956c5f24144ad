//! Pseudo-terminals, which let rank 0 draw on the launcher's terminal from any host.
#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::mem;
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::fs::OpenOptionsExt;

/// Rows and columns, or `None` if this is no terminal.
pub(crate) fn size(terminal: impl AsFd) -> Option<(u16, u16)> {
    // SAFETY: zeroes are a valid `winsize`, which is all that the call writes.
    unsafe {
        let mut size: libc::winsize = mem::zeroed();
        let status = libc::ioctl(terminal.as_fd().as_raw_fd(), libc::TIOCGWINSZ, &mut size);
        (status == 0).then_some((size.ws_row, size.ws_col))
    }
}

/// Whether reading this terminal would stop us, because the shell has us in the background.
pub(crate) fn in_background(terminal: impl AsFd) -> bool {
    // SAFETY: neither call touches memory.
    let (owner, ours) = unsafe {
        (
            libc::tcgetpgrp(terminal.as_fd().as_raw_fd()),
            libc::getpgrp(),
        )
    };
    owner > 0 && owner != ours
}

/// A pseudo-terminal that passes output through unchanged: the reading and the writing end.
pub(crate) fn open((rows, columns): (u16, u16)) -> io::Result<(OwnedFd, OwnedFd)> {
    let check = |status| match status {
        -1 => Err(io::Error::last_os_error()),
        _ => Ok(status),
    };
    let reader = File::options()
        .read(true)
        .write(true)
        .custom_flags(libc::O_NOCTTY)
        .open("/dev/ptmx")?;
    let size = libc::winsize {
        ws_row: rows,
        ws_col: columns,
        ws_xpixel: 0,
        ws_ypixel: 0,
    };
    let flags = libc::O_RDWR | libc::O_NOCTTY | libc::O_CLOEXEC;
    // SAFETY: each call gets an open descriptor and the structure that it expects, and
    // TIOCGPTPEER returns a new descriptor that nothing else owns.
    unsafe {
        let fd = reader.as_raw_fd();
        check(libc::unlockpt(fd))?;
        check(libc::ioctl(fd, libc::TIOCSWINSZ, &size))?;
        let writer = OwnedFd::from_raw_fd(check(libc::ioctl(fd, libc::TIOCGPTPEER, flags))?);
        let mut modes: libc::termios = mem::zeroed();
        check(libc::tcgetattr(writer.as_raw_fd(), &mut modes))?;
        modes.c_oflag &= !libc::OPOST;
        check(libc::tcsetattr(writer.as_raw_fd(), libc::TCSANOW, &modes))?;
        Ok((reader.into(), writer))
    }
}
