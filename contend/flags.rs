//! The command line, in its own spelling and in that of GASNet's testcontend.

use clap::{Parser, value_parser};
use harness::{CommonFlags, document::VERSION};

use crate::plan::Sections;

const MAX_THREADS: i64 = 256;

const AFTER_HELP: &str = "\
Sections:
  A C E  request and reply, put, get; the other threads spin on poll()
  B D F  the same three; the other threads wait for a condition
  G H    put, while the other active threads put (G) or get (H)
  I J    get, while the other active threads put (I) or get (J)
  K L M  as A C E; one active thread sits in a barrier and the rest are idle

Examples:
  contend --threads 16 --iters 500
  contend -rev 8 100 abg
  contend --hosts node1,node2 --sections G-J --html contend.html";

/// Times one thread's messages, puts and gets while other threads contend for the runtime.
///
/// Each even rank is active, and the next rank is its passive peer. For T threads a section has
/// 3T rows of active × passive threads: i × 1, then 1 × i, then i × i.
#[derive(Debug, Parser)]
#[command(name = "contend", version = VERSION, after_help = AFTER_HELP)]
pub struct Flags {
    /// The most threads on each rank, 1 to 256 [default: 4]
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..=MAX_THREADS))]
    threads: Option<u16>,
    /// Operations timed in each row [default: 50]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    iters: Option<u32>,
    /// The sections to run, of those listed below, like ABG or A-F [default: all]
    #[arg(long, value_name = "LETTERS")]
    sections: Option<Sections>,
    /// Number the threads from the last one created (also -rev)
    #[arg(long)]
    pub rev: bool,

    /// The same as --threads
    #[arg(value_name = "THREADS", conflicts_with = "threads",
          value_parser = value_parser!(u16).range(1..=MAX_THREADS))]
    bare_threads: Option<u16>,
    /// The same as --iters
    #[arg(value_name = "ITERS", conflicts_with = "iters",
          value_parser = value_parser!(u32).range(1..))]
    bare_iters: Option<u32>,
    /// The same as --sections
    #[arg(value_name = "SECTIONS", conflicts_with = "sections")]
    bare_sections: Option<Sections>,

    #[command(flatten)]
    pub common: CommonFlags,
}

impl Flags {
    pub fn threads(&self) -> usize {
        self.threads.or(self.bare_threads).unwrap_or(4).into()
    }

    pub fn iters(&self) -> u32 {
        self.iters.or(self.bare_iters).unwrap_or(50)
    }

    pub fn sections(&self) -> Sections {
        let given = self.sections.as_ref().or(self.bare_sections.as_ref());
        given.cloned().unwrap_or_else(Sections::all)
    }
}
