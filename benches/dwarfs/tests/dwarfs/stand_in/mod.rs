//! A stand-in for NVIDIA's driver and cuBLAS. It runs the kernels as the host's compiler built
//! them, once the real NVRTC has compiled them too.

use std::{
    env, fs,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
    process::Command,
    sync::LazyLock,
};

const PACKAGE: &str = env!("CARGO_MANIFEST_DIR");

/// The folder that holds `libcuda.so` and `libcublas.so`.
pub static FOLDER: LazyLock<PathBuf> = LazyLock::new(|| {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("cuda-stand-in");
    fs::create_dir_all(&folder).unwrap();
    // Other test processes may be using the last build, so each file is replaced in one step.
    let draft = tempfile::tempdir_in(&folder).unwrap();
    let (draft, sources) = (
        draft.path(),
        Path::new(PACKAGE).join("tests/dwarfs/stand_in"),
    );
    fs::write(
        draft.join("kernels.cpp"),
        kernels_in(&Path::new(PACKAGE).join("src")),
    )
    .unwrap();
    let compiled = Command::new("c++")
        .args("-std=c++17 -O1 -shared -fPIC -o libcuda.so kernels.cpp -include".split(' '))
        .args([sources.join("device.h"), sources.join("driver.cpp")])
        .current_dir(draft)
        .status();
    assert!(compiled.expect("c++ is installed").success());
    symlink("libcuda.so", draft.join("libcublas.so")).unwrap();
    for library in ["libcuda.so", "libcublas.so"] {
        fs::rename(draft.join(library), folder.join(library)).unwrap();
    }
    folder
});

/// The folder that holds NVRTC. Without one, the test is skipped, or fails in CI.
pub fn nvrtc() -> Option<PathBuf> {
    let folder = env::var_os("FARSIDE_TEST_NVRTC");
    if folder.is_none() {
        let remedy = "`make test` sets FARSIDE_TEST_NVRTC to NVRTC's folder";
        let is_ci = env::var_os("CI").is_some_and(|value| value == "true");
        assert!(!is_ci, "the kernels cannot be skipped in CI: {remedy}");
        eprintln!("SKIPPED: the kernels. {remedy}.");
    }
    folder.map(PathBuf::from)
}

/// C++ that includes each `.cu` file under `path` in a namespace of its own, and enrols its kernels.
fn kernels_in(path: &Path) -> String {
    if let Ok(entries) = fs::read_dir(path) {
        return entries
            .map(|entry| kernels_in(&entry.unwrap().path()))
            .collect();
    }
    if path.extension().is_none_or(|extension| extension != "cu") {
        return String::new();
    }
    let source = fs::read_to_string(path).unwrap();
    let declarations = source.split("__global__ void ").skip(1);
    let names: Vec<&str> = declarations
        .filter_map(|rest| rest.split('(').next())
        .collect();
    let enrolments: String = names
        .iter()
        .map(|name| format!("ENROL({name})\n"))
        .collect();
    format!(
        "namespace of_{} {{\n#include {path:?}\n{enrolments}}}\n",
        names[0]
    )
}
