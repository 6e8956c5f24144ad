//! The stand-in for libfabric on an adapter, whose source is in the workspace's `tests/stand_in`.
#![allow(unsafe_code)]

pub mod counts;
pub mod losses;
pub mod shortages;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::sync::atomic::AtomicU64;
use std::{env, fs};

use farside::testing::Ranks;

pub const PROFILE_VARIABLE: &str = "STAND_IN_PROFILE";

static LIBRARY: LazyLock<PathBuf> = LazyLock::new(|| {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR"));
    let library = folder.join("libfabric-stand-in.so");
    if farside::launch::is_rank() {
        return library;
    }
    let sources = fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/stand_in"));
    let sources = sources.unwrap().map(|entry| entry.unwrap().path());
    // Without pkg-config the headers may still be on the compiler's own path.
    let includes = Command::new("pkg-config")
        .args(["--cflags", "libfabric"])
        .output();
    let includes = includes.map(|it| it.stdout).unwrap_or_default();
    // Other test processes may be using the last build, so it is replaced in one step.
    let draft = tempfile::tempdir_in(folder).unwrap();
    let compiled = Command::new("cc")
        .args("-O1 -g -Wall -Wextra -Werror -shared -fPIC -pthread -o draft.so".split(' '))
        .args(String::from_utf8_lossy(&includes).split_whitespace())
        .args(sources.filter(|path| path.extension().is_some_and(|it| it == "c")))
        .arg("-ldl")
        .current_dir(&draft)
        .status();
    assert!(compiled.expect("cc is installed").success());
    fs::rename(draft.path().join("draft.so"), &library).unwrap();
    library
});

pub fn load_in(ranks: Ranks) -> Ranks {
    let seed = env::var("FARSIDE_TEST_SEED").unwrap_or("1".into());
    (ranks.env("FARSIDE_LIBFABRIC", &*LIBRARY)).env("STAND_IN_SEED", seed)
}

/// One of this rank's counts or faults, as `stand_in.h` lists them.
fn counter(name: &str) -> &'static AtomicU64 {
    // SAFETY: the file is the stand-in, which is never unloaded. Its symbols with this prefix are
    // atomic 64-bit words.
    unsafe {
        let library = std::mem::ManuallyDrop::new(libloading::Library::new(&*LIBRARY).unwrap());
        let symbol = library.get::<*const AtomicU64>(format!("stand_in_{name}").as_bytes());
        &**symbol.unwrap()
    }
}
