//! The GPU forms against the CPU's, on stand-in GPUs.

use std::os::unix::fs::symlink;

use crate::{ONCE, PROGRAM, Workdir, column, matrix::assert_exact, othello::OTHELLO, stand_in};

const SMALL_PRODUCT: &str = "--left_rows 90 --common_rows_columns 9 --right_columns 70";

#[test]
fn a_missing_gpu_is_a_clear_error() {
    Workdir::new().assert_refused("-m cuda", "there is no GPU to use");
    Workdir::with_driver(0, None).assert_refused("-m cuda --ranks 2 --shm", "driver finds none");
    Workdir::with_driver(2, None).assert_refused("--device 2", "the last GPU is 1");
    Workdir::new().assert_refused("-m smp --device 0", "-m smp uses none");
}

#[test]
fn products_on_gpus_are_exact() {
    let ways = [
        "-m cuda",
        "--ranks 2 --shm",
        "-c matrix_online -m cuda --ranks 2 --shm",
    ];
    assert_exact(&Workdir::with_driver(2, None), [150, 23, 301], &ways);
}

#[test]
fn auto_uses_every_processor_and_smp_only_the_cpu() {
    let dir = Workdir::with_driver(2, None);
    let devices = |flags| {
        column::<String>(
            &dir.result(&format!("{SMALL_PRODUCT} {ONCE} {flags}")),
            "device",
        )
    };
    assert_eq!(devices(""), ["cpu", "cuda:0", "cuda:1"]);
    assert_eq!(
        devices("--ranks 2 --shm"),
        ["cpu", "cuda:0", "cpu", "cuda:1"]
    );
    assert_eq!(devices("-m cuda --device 1"), ["cuda:1"]);
    assert_eq!(devices("-m smp"), ["cpu"]);
}

/// The devices of a run that succeeds, and its standard error.
#[track_caller]
fn devices_and_notices(dir: &Workdir, flags: &str) -> (Vec<String>, String) {
    let notices = dir.complaint(&format!("{flags} {ONCE} --json result"), 0);
    let result = serde_json::from_slice(&dir.read("result")).unwrap();
    (column(&result, "device"), notices)
}

#[test]
fn auto_leaves_out_a_gpu_that_cannot_be_opened() {
    let dir = Workdir::with_driver(2, None).set("STAND_IN_BUSY", "0");
    for (flags, expected) in [
        ("", &["cpu", "cuda:1"][..]),
        ("--ranks 2 --shm", &["cpu", "cpu", "cuda:1"]),
    ] {
        let (devices, notices) = devices_and_notices(&dir, &format!("{SMALL_PRODUCT} {flags}"));
        assert_eq!(devices, expected);
        assert_eq!(notices.matches("cannot open GPU 0").count(), 1, "{notices}");
    }
    for asked in ["-m cuda", "--device 0", "-m cuda --ranks 2 --shm"] {
        dir.assert_refused(asked, "cannot open GPU 0");
    }
}

#[test]
fn auto_does_without_a_cublas_that_does_not_work() {
    for (call, cause) in [
        ("cublasCreate_v2", "cannot start cuBLAS"),
        ("cublasSgemm_v2", "cuBLAS cannot multiply"),
    ] {
        let dir = Workdir::with_driver(1, None).set("STAND_IN_REFUSES", call);
        let (devices, notices) = devices_and_notices(&dir, SMALL_PRODUCT);
        assert_eq!(devices, ["cpu"]);
        assert!(notices.contains(cause), "{notices}");
        dir.assert_refused("-m cuda", cause);
    }
}

#[test]
fn auto_does_without_a_driver_that_is_too_old_for_the_kernels() {
    let Some(dir) = Workdir::with_gpus(1) else {
        return;
    };
    let dir = dir.set("STAND_IN_REFUSES", "cuModuleLoadData");
    for problem in [
        format!("{OTHELLO} --montecarlo_trials 512"),
        "-c quadratic_sieve --left_digits 12 --right_digits 12".into(),
        "-c factorization_montecarlo --left_digits 8 --right_digits 8".into(),
    ] {
        let (devices, notices) = devices_and_notices(&dir, &problem);
        assert_eq!(devices, ["cpu"]);
        assert!(notices.contains("older than NVRTC"), "{notices}");
        dir.assert_refused(&format!("{problem} -m cuda"), "older than NVRTC");
    }
}

#[test]
fn a_runtime_only_install_of_either_version_is_found() {
    let Some(nvrtc) = stand_in::nvrtc() else {
        return;
    };
    for version in [12, 13] {
        let libraries = tempfile::tempdir().unwrap();
        let link = |file, name: &str| symlink(file, libraries.path().join(name)).unwrap();
        let stand_in = stand_in::FOLDER.join("libcuda.so");
        // NVRTC would load a libcuda.so.1 itself, and make calls that the stand-in lacks.
        link(stand_in.clone(), "libcuda.so");
        link(stand_in, &format!("libcublas.so.{version}"));
        for file in nvrtc.read_dir().unwrap().map(Result::unwrap) {
            let name = file.file_name().into_string().unwrap();
            match name.starts_with("libnvrtc.so") {
                true => link(file.path(), &format!("libnvrtc.so.{version}")),
                false => link(file.path(), &name),
            }
        }
        let dir = Workdir::with_driver(1, None).set("LD_LIBRARY_PATH", libraries.path());
        for problem in [SMALL_PRODUCT, &format!("{OTHELLO} --montecarlo_trials 512")] {
            let (devices, notices) = devices_and_notices(&dir, problem);
            assert_eq!(devices, ["cpu", "cuda:0"], "CUDA {version}: {notices}");
        }
    }
}

#[test]
fn a_wrong_answer_fails_the_run_and_is_not_written() {
    let dir = Workdir::with_driver(1, None).set("STAND_IN_FAULT", "1");
    dir.write("product", "earlier");
    let complaint = dir.complaint(&format!("-m cuda {SMALL_PRODUCT} -o product"), 1);
    assert!(
        complaint.contains("fails its check: row 0, column 0"),
        "{complaint}"
    );
    assert_eq!(dir.text("product"), "earlier");
}

#[test]
fn the_playout_kernel_plays_the_games_of_the_cpu() {
    let Some(dir) = Workdir::with_gpus(1) else {
        return;
    };
    let crowded = "BWWFBBWFFWBBWFBWWBFWBBWFBWBWWFBBFBWBBWWFWWFBWBFBBFWBFWBWFBBWWBFF";
    for board in [crowded, "BWFFWBFFFFFFFFFFFFBWBFFF", "BW"] {
        dir.write("board", format!("3 20001 {board:F<64}"));
        let answer = |mode| {
            let result = dir.result(&format!("{OTHELLO} -i board -m {mode} {ONCE}"));
            result["summary"]["answer"].clone()
        };
        assert_eq!(answer("cuda"), answer("smp"), "{board}");
    }
}

#[test]
fn an_appfile_mixes_modes_in_one_job() {
    let Some(dir) = Workdir::with_gpus(1) else {
        return;
    };
    let flags = format!("{OTHELLO} --montecarlo_trials 8192");
    let line = |mode| format!("{PROGRAM:?} -m {mode} {flags} {ONCE} --shm");
    let master = "-q -o move --json result --split equal --no-rebalance";
    assert_eq!(
        dir.launch([format!("{} {master}", line("smp")), line("cuda")]),
        0
    );

    let result = serde_json::from_slice(&dir.read("result")).unwrap();
    assert_eq!(column::<String>(&result, "device"), ["cpu", "cuda:0"]);
    assert!((column::<f64>(&result, "share")[1] - 0.5).abs() < 0.02);
    assert_eq!(dir.text("move"), dir.answer(&format!("{flags} -m smp")));
}
