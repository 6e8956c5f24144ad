//! Compiles C and C++ programs as users do, and runs them on real ranks.

use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::LazyLock;
use std::{env, fs};

use tempfile::TempDir;

const STRICT: [&str; 4] = ["-O1", "-Wall", "-Wextra", "-Werror"];

/// What `cargo build` leaves in the build folder. For tests Cargo leaves the libraries beside the test program.
static BUILD: LazyLock<PathBuf> = LazyLock::new(|| {
    let libraries = env::current_exe().unwrap().parent().unwrap().to_owned();
    let (made, folder) = (
        libraries.parent().unwrap(),
        Path::new(env!("CARGO_TARGET_TMPDIR")).join("shmem build"),
    );
    let _ = fs::remove_dir_all(&folder);
    fs::create_dir_all(&folder).unwrap();
    for name in ["fabric-oshcc", "fabric-oshc++", "farside-shmem.pc"] {
        fs::copy(made.join(name), folder.join(name)).unwrap();
    }
    for (from, name) in [
        (made, "include"),
        (&libraries, "libfarside_shmem.so"),
        (&libraries, "libfarside_shmem.a"),
    ] {
        symlink(from.join(name), folder.join(name)).unwrap();
    }
    folder
});

static BEHAVIOURS: LazyLock<PathBuf> =
    LazyLock::new(|| compile("behaviours", &behaviours(), &["-std=c11", "-pedantic"]));
static ENDINGS: LazyLock<PathBuf> =
    LazyLock::new(|| compile("endings", &[source("tests/endings.c")], &[]));

#[derive(Debug)]
struct Ended {
    status: Option<i32>,
    out: String,
    errors: String,
}

fn source(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(name)
}

fn behaviours() -> Vec<PathBuf> {
    let files = fs::read_dir(source("tests/c"))
        .unwrap()
        .map(|it| it.unwrap().path());
    files.filter(|it| it.extension().unwrap() == "c").collect()
}

/// A line of `sh`, with `arguments` as `$1` and on. Cargo's search path would hide a wrong one in the program.
fn shell(line: &str, arguments: &[&Path]) -> Ended {
    let mut command = Command::new("timeout");
    command
        .args(["-s", "KILL", "100", "sh", "-c", line, "sh"])
        .args(arguments);
    command
        .env_remove("LD_LIBRARY_PATH")
        .env("FARSIDE_IFACE", "lo")
        .stdin(Stdio::null());
    let output = command.output().unwrap();
    let [out, errors] =
        [output.stdout, output.stderr].map(|it| String::from_utf8_lossy(&it).into());
    Ended {
        status: output.status.code(),
        out,
        errors,
    }
}

#[track_caller]
fn output_of(line: &str, arguments: &[&Path]) -> String {
    let ended = shell(line, arguments);
    assert!(
        ended.status == Some(0) && ended.errors.is_empty(),
        "{line}: {ended:#?}"
    );
    ended.out
}

fn compile(name: &str, sources: &[PathBuf], flags: &[&str]) -> PathBuf {
    let is_cxx = sources[0].extension().unwrap() == "cpp";
    let (compiler, program) = (
        BUILD.join(if is_cxx {
            "fabric-oshc++"
        } else {
            "fabric-oshcc"
        }),
        BUILD.join(name),
    );
    let mut line = vec![compiler.as_path(), Path::new("-o"), &program];
    line.extend(STRICT.iter().chain(flags).map(Path::new));
    line.extend(sources.iter().map(PathBuf::as_path));
    output_of(r#""$@""#, &line);
    program
}

fn ending(settings: &str, arguments: &str) -> Ended {
    shell(
        &format!(r#"FARSIDE_RANKS=2 {settings} exec "$1" {arguments}"#),
        &[&ENDINGS],
    )
}

#[test]
fn the_behaviours_hold_alone_on_shared_memory_and_on_tcp() {
    let setups = [
        ("", "1 PEs, 1"),
        ("FARSIDE_RANKS=4", "4 PEs, 4"),
        ("FARSIDE_RANKS=3 FARSIDE_SHM=0 FARSIDE_LANES=2", "3 PEs, 1"),
        (
            "FARSIDE_RANKS=2 FARSIDE_SHM=0 FARSIDE_COALESCE=0 FARSIDE_WAIT=sleep",
            "2 PEs, 1",
        ),
    ];
    for (settings, counts) in setups {
        let out = output_of(&format!(r#"{settings} exec "$1""#), &[&BEHAVIOURS]);
        assert_eq!(out, format!("passed on {counts} sharing memory\n"));
    }
}

#[test]
fn the_static_library_works_at_a_fixed_address_and_with_a_larger_code_model() {
    let model = if cfg!(target_arch = "x86_64") {
        "-mcmodel=medium"
    } else {
        "-mcmodel=small"
    };
    let program = compile(
        "static",
        &behaviours(),
        &["--static-shmem", "-no-pie", model],
    );
    let endings = compile(
        "static endings",
        &[source("tests/endings.c")],
        &["--static-shmem"],
    );
    output_of(
        r#"FARSIDE_RANKS=2 FREE_IN_DESTRUCTOR=1 exec "$1""#,
        &[&endings],
    );
    assert!(!output_of(r#"ldd "$1""#, &[&program]).contains("farside"));
    assert_eq!(
        output_of(r#"FARSIDE_RANKS=2 exec "$1""#, &[&program]),
        "passed on 2 PEs, 2 sharing memory\n"
    );
}

#[test]
fn cxx_has_overloads_and_old_programs_need_no_finalize() {
    let program = compile(
        "overloads",
        &[source("tests/overloads.cpp")],
        &["-pedantic"],
    );
    assert_eq!(
        output_of(r#"FARSIDE_RANKS=3 exec "$1""#, &[&program]),
        "6 0.5\n"
    );
}

#[test]
fn an_installation_that_was_moved_builds_the_example_by_wrapper_and_by_pkg_config() {
    let folder = TempDir::new().unwrap();
    let line = r#"set -e; cd "$1"; "$2" "$3" first >/dev/null; mv first moved; export FARSIDE_RANKS=2
        moved/bin/fabric-oshcc -c "$4"; moved/bin/fabric-oshcc histogram.o; ./a.out
        cc "$4" $(PKG_CONFIG_PATH=$PWD/moved/lib/pkgconfig pkg-config --cflags --libs farside-shmem); ./a.out
        moved/bin/fabric-oshc++ -v 2>/dev/null
        echo '#include <shmem.h>' | moved/bin/fabric-oshcc -std=c89 -pedantic -Werror -fsyntax-only -xc -"#;
    let (script, example) = (
        source("../scripts/install-shmem"),
        source("examples/histogram.c"),
    );
    let out = output_of(line, &[folder.path(), &script, &BUILD, &example]);
    assert_eq!(out, "2 PEs counted 200000 keys\n".repeat(2));
}

#[test]
fn every_function_in_the_header_is_exported() {
    let exported = output_of(
        r#"nm -D --defined-only -j "$1/libfarside_shmem.so" | sort"#,
        &[&BUILD],
    );
    let declared = r#"sed -En '/^extern "C" /,/^}/s/.*[ *]([a-z0-9_]+)\(.*\);/\1/p' "$1/include/shmem.h" | sort"#;
    assert!(exported == output_of(declared, &[&BUILD]) && exported.lines().count() > 1600);
}

#[test]
fn misuse_ends_the_job_with_one_line_that_names_the_routine_and_the_pe() {
    let cases = [
        ("stack", "shmem_long_put", "is not symmetric"),
        ("malloc", "shmem_long_g", "is not symmetric"),
        ("constant", "shmem_long_p", "is a constant"),
        ("past", "shmem_putmem", "past the end of the symmetric heap"),
        ("null", "shmem_long_get", "dest is a null pointer"),
        (
            "unaligned",
            "shmem_int_atomic_inc",
            "not aligned to its 4 bytes",
        ),
        (
            "pe",
            "shmem_long_atomic_add",
            "there is no PE -1: the job has PEs 0 to 1",
        ),
        ("root", "shmem_long_broadcast", "PE_root is 7"),
        ("set", "shmem_barrier", "this PE is not in the active set"),
        ("stride", "shmem_long_iput", "the stride dst is 0"),
        ("compare", "shmem_long_test", "cmp is 0"),
        ("context", "shmem_ctx_quiet", "has been destroyed"),
        ("team", "shmem_team_sync", "SHMEM_TEAM_INVALID"),
        ("free", "shmem_free", "is not from shmem_malloc"),
        ("relock", "shmem_set_lock", "holds the lock already"),
        ("unlock", "shmem_clear_lock", "does not hold the lock"),
        ("late", "shmem_long_p", "after shmem_finalize"),
    ];
    for (case, routine, words) in cases {
        let ended = ending("", case);
        let mut own = ended.errors.lines().filter(|it| it.contains(" on PE 1: "));
        let is_clear =
            |line: &str| line.starts_with(&format!("{routine} on PE 1: ")) && line.contains(words);
        assert!(
            own.next().is_some_and(is_clear) && own.next().is_none(),
            "{case}: {ended:#?}"
        );
        assert!(
            ended.status == Some(1) && ended.out.matches("output of").count() == 2,
            "{case}: {ended:#?}"
        );
    }
    assert_eq!(
        ending("", "early").errors,
        "shmem_barrier_all: it was called before shmem_init\n"
    );
}

#[test]
fn mismatched_collectives_are_named_by_whichever_pe_is_first() {
    let cases = [
        ("sizes", "shmem_malloc on PE", "the size to allocate is 10"),
        ("counts", "shmem_long_sum_reduce on PE", "2 x i64"),
        ("skip", " on PE", "finish"),
    ];
    for (case, start, words) in cases {
        let ended = ending("", case);
        let is_named = ended
            .errors
            .lines()
            .any(|it| it.contains(start) && it.contains(words));
        assert!(ended.status == Some(1) && is_named, "{case}: {ended:#?}");
    }
}

#[test]
fn a_full_heap_gives_null_and_is_explained_once() {
    let ended = ending("SMA_SYMMETRIC_SIZE=1.5k", "full");
    let line = "shmem_malloc on PE 0: it returns NULL, as the symmetric heap has no room for 1099511627776 bytes: \
        64 of 1536 are in use. Raise SHMEM_SYMMETRIC_SIZE\n";
    assert_eq!((ended.status, ended.errors.as_str()), (Some(0), line));
}

#[test]
fn the_variables_are_obeyed_or_refused() {
    let ended = ending(
        "SHMEM_INFO= SHMEM_DEBUG=1 SHMEM_SYMMETRIC_SIZE=2m SMA_SYMMETRIC_SIZE=1",
        "",
    );
    for words in [
        "OpenSHMEM 1.5\n",
        "now 2097152",
        "shmem_malloc on PE 1: 8 bytes at",
    ] {
        assert_eq!(ended.errors.matches(words).count(), 1, "{ended:#?}");
    }
    for size in ["lots", "900T"] {
        let ended = ending(&format!("SHMEM_SYMMETRIC_SIZE={size}"), "");
        assert!(
            ended.status == Some(1) && ended.errors.contains("SHMEM_SYMMETRIC_SIZE"),
            "{ended:#?}"
        );
    }
}

#[test]
fn a_global_exit_flushes_every_pe_and_gives_its_status_without_a_word() {
    for (shm, status) in [(1, 0), (0, 0), (1, 42)] {
        let ended = ending(
            &format!("FARSIDE_RANKS=3 FARSIDE_SHM={shm}"),
            &format!("exit {status}"),
        );
        assert_eq!((ended.status, ended.errors.as_str()), (Some(status), ""));
        assert_eq!(ended.out.matches("output of").count(), 3, "{ended:#?}");
    }
}

#[test]
fn a_global_exit_cuts_no_line_short_and_says_why_it_kills_a_job() {
    let file = Path::new(env!("CARGO_TARGET_TMPDIR")).join("lines");
    let ended = ending("", &format!("lines '{}'", file.display()));
    let written = std::fs::read_to_string(&file).unwrap();
    assert!(
        ended.status == Some(0) && written.ends_with("a whole line\n"),
        "{ended:#?}"
    );

    let ended = ending("", "stuck");
    let says_why = ended
        .errors
        .contains("not every PE has flushed its output and left within 5s");
    assert!(ended.status == Some(7) && says_why, "{ended:#?}");
}

#[test]
fn a_pe_that_exits_well_is_finalized_after_its_handlers_and_beside_its_threads() {
    for shm in ["FARSIDE_SHM=1", "FARSIDE_SHM=0"] {
        for (settings, case) in [
            ("", "handler"),
            ("FREE_IN_DESTRUCTOR=1", ""),
            ("", "thread"),
        ] {
            let ended = ending(&format!("{shm} {settings}"), case);
            assert!(
                ended.status == Some(0) && ended.errors.is_empty(),
                "{case}: {ended:#?}"
            );
        }
    }
    assert_eq!(ending("", "status").status, Some(5));
}

#[test]
fn a_forked_child_is_no_pe() {
    let (ended, line) = (
        ending("", "fork"),
        "shmem_long_g on PE 1: it was called in a forked child, which is no PE\n",
    );
    assert_eq!((ended.status, ended.errors.as_str()), (Some(0), line));
}

#[test]
fn signals_are_left_to_the_program() {
    for settings in ["FARSIDE_RANKS=1", "FARSIDE_SHM=0"] {
        assert_eq!(ending(settings, "signal").status, Some(0));
    }
}

#[test]
fn a_split_returns_an_error_on_all_pes_when_one_has_no_handle_left() {
    assert_eq!(ending("", "teams").status, Some(0));
}

#[test]
fn a_lost_pe_and_a_stall_are_reported_by_routine() {
    let ended = ending("FARSIDE_PEER_TIMEOUT=1s", "freeze");
    assert!(
        ended.status == Some(1)
            && ended
                .errors
                .contains("shmem_barrier_all on PE 0: rank 1 on "),
        "{ended:#?}"
    );
    let ended = ending("FARSIDE_STALL_WARNING=200ms", "stall");
    assert!(
        ended.status == Some(0) && ended.errors.contains("started at shmem_long_wait_until"),
        "{ended:#?}"
    );
}
