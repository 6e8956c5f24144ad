//! Every call to the operating system. A port to another system starts and ends here.

pub(crate) mod host;
pub(crate) mod inherit;
