//! Makes the header and the exported functions from one table, and puts what a C compiler needs beside the library.

mod functions;
mod header;
mod routine;
mod routines;
mod types;

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::{env, fs, io};

fn main() -> io::Result<()> {
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("Cargo sets it"));
    let families = routines::families();
    let (functions, names) = functions::text(&families);
    fs::write(out.join("shmem_exports.rs"), functions)?;
    fs::write(out.join("shmem_names.rs"), names)?;

    // Cargo has no way to emit a header, or a command whose name has a `+`. OUT_DIR is PROFILE/build/NAME/out.
    let beside_library = out
        .ancestors()
        .nth(3)
        .expect("OUT_DIR lies in the build folder");
    let (header, wrapper) = (header::text(&families), include_str!("../fabric-oshcc"));
    let description =
        include_str!("../farside-shmem.pc.in").replace("@VERSION@", env!("CARGO_PKG_VERSION"));
    let files = [
        ("include/shmem.h", header.as_str(), 0o644),
        (
            "include/shmemx.h",
            include_str!("../include/shmemx.h"),
            0o644,
        ),
        ("include/mpp/shmem.h", "#include \"../shmem.h\"\n", 0o644),
        ("include/mpp/shmemx.h", "#include \"../shmemx.h\"\n", 0o644),
        ("farside-shmem.pc", &description, 0o644),
        ("fabric-oshcc", wrapper, 0o755),
        (
            "fabric-oshc++",
            &wrapper.replace("${FARSIDE_CC:-cc}", "${FARSIDE_CXX:-c++}"),
            0o755,
        ),
    ];
    for (name, text, mode) in files {
        write_if_changed(&beside_library.join(name), text, mode)?;
    }

    cc::Build::new()
        .file("src/long_double.c")
        .include(beside_library.join("include"))
        .compile("long_double");
    println!("cargo::rerun-if-changed=src/long_double.c");
    Ok(())
}

/// A newer header would have `make` compile the user's programs again.
fn write_if_changed(path: &Path, text: &str, mode: u32) -> io::Result<()> {
    if fs::read_to_string(path).is_ok_and(|old| old == text) {
        return Ok(());
    }
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    fs::write(path, text)?;
    fs::set_permissions(path, fs::Permissions::from_mode(mode))
}
