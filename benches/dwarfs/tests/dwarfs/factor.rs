//! Factoring, by both methods, on CPUs and on stand-in GPUs.

use num_bigint::BigUint;

use crate::{ONCE, Workdir, column};

const SIEVE: &str = "-c quadratic_sieve";
const RHO: &str = "-c factorization_montecarlo";
/// 2⁶¹ − 1, 2⁸⁹ − 1, 2¹⁰⁷ − 1 and 2¹²⁷ − 1, which are prime.
const M61: &str = "2305843009213693951";
const M89: &str = "618970019642690137449562111";
const M107: &str = "162259276829213363391578010288127";
const M127: &str = "170141183460469231731687303715884105727";

fn write_product(dir: &Workdir, primes: &[&str]) {
    let primes = primes.iter().map(|prime| prime.parse::<BigUint>().unwrap());
    dir.write("number", format!("{}\n", primes.product::<BigUint>()));
}

#[track_caller]
fn assert_factors(dir: &Workdir, flags: &str, primes: &[&str]) {
    write_product(dir, primes);
    let answer = dir.answer(&format!("{flags} -i number"));
    assert_eq!(answer.lines().collect::<Vec<_>>(), primes, "{flags}");
}

#[test]
fn the_sieve_factors_on_any_ranks_and_threads() {
    let dir = Workdir::new();
    for flags in [
        "--threads 1",
        "--threads 3",
        "--ranks 2",
        "--ranks 3 --threads 2 --shm --split equal --no-rebalance",
    ] {
        assert_factors(&dir, &format!("{SIEVE} {flags}"), &[M61, M89]);
    }
}

#[test]
fn repeats_and_several_splits_keep_their_finds_apart() {
    let dir = Workdir::new();
    let primes = ["3", "4294967291", "4294967311", "4294967357", "4294967371"];
    write_product(&dir, &primes);
    for method in [SIEVE, RHO] {
        let flags = "-i number --ranks 3 --threads 2 --shm -n 5 --rating-time 1ms";
        let result = dir.result(&format!("{method} {flags}"));
        assert_eq!(result["summary"]["answer"]["factors"], primes.join(" "));
    }
}

#[test]
fn easy_numbers_get_right_answers() {
    let dir = Workdir::new();
    for primes in [
        &[][..],
        &["2"],
        &["17", "97"],
        &[M127],
        &["2", "2", M61, M61, M61],
    ] {
        for method in [SIEVE, RHO] {
            assert_factors(&dir, &format!("{method} --ranks 2 --shm"), primes);
        }
    }
}

#[test]
fn one_rank_can_sieve_for_another() {
    let dir = Workdir::new();
    write_product(&dir, &[M61, M89]);
    dir.write("weights", "0\n1\n");
    for flags in ["", "--no-rebalance"] {
        let job = "-i number --ranks 2 --shm --import_configuration weights";
        let result = dir.result(&format!("{SIEVE} {job} {ONCE} {flags}"));
        assert_eq!(column::<f64>(&result, "share"), [0.0, 1.0]);
    }
}

#[test]
fn without_rebalancing_the_sieve_keeps_to_the_weights() {
    let dir = Workdir::new();
    write_product(&dir, &[M61, M89]);
    dir.write("weights", "1\n3\n");
    let job = "-i number --ranks 2 --shm --import_configuration weights --no-rebalance";
    let shares = column::<f64>(&dir.result(&format!("{SIEVE} {job} {ONCE}")), "share");
    assert!((shares[1] - 0.75).abs() < 0.02, "{shares:?}");
}

#[test]
fn bad_numbers_are_refused() {
    let dir = Workdir::new();
    dir.write("words", "\nforty-two\n");
    dir.write("long", "7".repeat(101));
    dir.assert_refused(&format!("{SIEVE} -i words"), "words: line 2: expected one");
    dir.assert_refused(
        &format!("{RHO} -i long --ranks 2 --shm"),
        "the limit is 100",
    );
    dir.assert_refused(&format!("{SIEVE} --left_digits 71"), "at most 100 together");
}

#[test]
fn the_sieve_kernel_needs_the_polynomials_that_the_cpu_needs() {
    let Some(dir) = Workdir::with_gpus(1) else {
        return;
    };
    // The longer number has two blocks to its interval. Both forms draw the same families, so a
    // kernel that missed one relation in twenty would take more of them.
    for primes in [["4294967311", M61], [M61, M107]] {
        write_product(&dir, &primes);
        let [gpu, cpu] = ["cuda", "smp --threads 1"].map(|mode| {
            let result = dir.result(&format!("{SIEVE} -i number {ONCE} -m {mode}"));
            let summary = &result["summary"];
            assert_eq!(summary["answer"]["factors"], primes.join(" "));
            summary["rate"].as_f64().unwrap() * summary["mean_us"].as_f64().unwrap() / 1e6
        });
        assert!(gpu < 1.02 * cpu + 64.0, "{gpu} polynomials against {cpu}");
    }
}

#[test]
fn the_rho_kernel_finds_factors_at_every_length() {
    let Some(dir) = Workdir::with_gpus(1) else {
        return;
    };
    // From one word to six. The CPU takes every find's last steps again, and must agree.
    let larger: [&[&str]; 6] = [
        &["4294967311"],
        &[M89],
        &[M127],
        &[M107; 2],
        &[M127; 2],
        &[M61; 5],
    ];
    for larger in larger {
        let primes = [&["16777259"], larger].concat();
        assert_factors(&dir, &format!("{RHO} -m cuda"), &primes);
    }
    assert_factors(
        &dir,
        &format!("{RHO} --ranks 2 --shm"),
        &["1031", "1033", "4294967311"],
    );
    assert_factors(&dir, &format!("{SIEVE} --ranks 2 --shm"), &[M61, M89]);
}
