//! The flags, statistics and output that the commands share.
