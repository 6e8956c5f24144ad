//! Every call to the operating system. A port to another system starts and ends here.

pub(crate) mod cores;
pub(crate) mod host;
pub(crate) mod inherit;
pub(crate) mod mapping;
pub(crate) mod process;
pub(crate) mod signals;
pub(crate) mod sleep;
pub(crate) mod terminal;
