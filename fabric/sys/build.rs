//! Generates the bindings from the installed headers. Nothing is linked.

use std::{env, panic, path::PathBuf, process::ExitCode};

use bindgen::callbacks::{IntKind, ParseCallbacks};

const ERROR_CODES: [&str; 8] = [
    "FI_EAGAIN",
    "FI_EAVAIL",
    "FI_ECANCELED",
    "FI_EINTR",
    "FI_ENODATA",
    "FI_ENOKEY",
    "FI_ENOMEM",
    "FI_ETIMEDOUT",
];

const FLAGS: &str = "FI_(MSG|RMA|READ|WRITE|RECV|SEND|TRANSMIT|REMOTE_READ|REMOTE_WRITE|COMPLETION\
    |INJECT|TRANSMIT_COMPLETE|DELIVERY_COMPLETE|CONTEXT|CONTEXT2|ORDER_SAS|ORDER_SAW|ORDER_RAW\
    |MR_LOCAL|MR_VIRT_ADDR|MR_ALLOCATED|MR_PROV_KEY|MR_ENDPOINT)";

const NO_HEADERS: &str = "\
libfabric's headers were not found. Install them:
  Debian, Ubuntu:  sudo apt install libfabric-dev pkg-config
  Fedora, RHEL:    sudo dnf install libfabric-devel pkgconf-pkg-config
  without root:    `module load libfabric` on a cluster, or
                   spack install libfabric pkgconf && spack load libfabric pkgconf
If they are in an unusual place, set PKG_CONFIG_PATH to the directory that holds libfabric.pc.";

const NO_LIBCLANG: &str = "\
libclang, which reads libfabric's headers, was not found. Install it:
  Debian, Ubuntu:  sudo apt install libclang-dev
  Fedora, RHEL:    sudo dnf install clang-devel
  without root:    `module load llvm` on a cluster, or
                   conda install -c conda-forge clang libclang
If it is in an unusual place, set LIBCLANG_PATH to the directory that holds libclang.so.";

/// Gives each macro the type it is used at, where bindgen would go by its value.
#[derive(Debug)]
struct MacroTypes;

impl ParseCallbacks for MacroTypes {
    fn int_macro(&self, name: &str, _value: i64) -> Option<IntKind> {
        let is_int = ERROR_CODES.contains(&name) || name.starts_with("FI_MR_");
        Some(if is_int { IntKind::I32 } else { IntKind::U64 })
    }
}

fn generate() -> Result<(), String> {
    // bindgen panics when it cannot load libclang, and a backtrace would bury the advice.
    panic::set_hook(Box::new(|cause| eprintln!("{cause}")));
    panic::catch_unwind(bindgen::clang_version).map_err(|_| NO_LIBCLANG)?;

    // Without pkg-config the headers may still be on the compiler's own path.
    let package = pkg_config::Config::new()
        .cargo_metadata(false)
        .env_metadata(true)
        .probe("libfabric");
    let (includes, libraries) = package
        .map(|found| (found.include_paths, found.link_paths))
        .unwrap_or_default();
    let library_dir = libraries.first().cloned().unwrap_or_default();
    println!(
        "cargo::rustc-env=LIBFABRIC_BUILD_DIR={}",
        library_dir.display()
    );

    let bindings = bindgen::builder()
        .header("wrapper.h")
        .clang_args(includes.iter().map(|dir| format!("-I{}", dir.display())))
        .allowlist_type("fi_info|fi_context2|fi_cq_msg_entry|fi_rma_iov|fid_(ep|mr|av|cq|eq|wait)")
        .allowlist_var(FLAGS)
        .allowlist_var(ERROR_CODES.join("|"))
        .allowlist_var("FI_(GETWAIT|ENABLE|SOCKADDR_IN)")
        .prepend_enum_name(false)
        .derive_default(true)
        .derive_debug(false)
        .generate_comments(false)
        .parse_callbacks(Box::new(MacroTypes))
        .parse_callbacks(Box::new(bindgen::CargoCallbacks::new()))
        .generate()
        .map_err(|cause| format!("{cause}\n{NO_HEADERS}"))?;
    let out_dir = PathBuf::from(env::var_os("OUT_DIR").ok_or("Cargo did not set OUT_DIR")?);
    bindings
        .write_to_file(out_dir.join("bindings.rs"))
        .map_err(|cause| format!("cannot write the bindings: {cause}"))
}

fn main() -> ExitCode {
    println!("cargo::rerun-if-env-changed=LIBCLANG_PATH");
    match generate() {
        Ok(()) => ExitCode::SUCCESS,
        Err(advice) => {
            eprintln!("\n{advice}");
            ExitCode::FAILURE
        }
    }
}
