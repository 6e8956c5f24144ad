//! Rating, weights, repeats and results, with Othello as the problem.

use std::collections::BTreeSet;

use serde_json::json;

use crate::{Workdir, column, othello::OTHELLO};

fn pair(playouts: u32) -> String {
    format!(
        "{OTHELLO} --ranks 2 --threads 1 --shm --rating-time 5ms --montecarlo_trials {playouts}"
    )
}

#[test]
fn times_are_printed_appended_and_accounted_for() {
    let dir = Workdir::new();
    dir.write("times", "17\n");
    let printed = dir.stdout(&format!(
        "{} -n 4 --time_output times --json result",
        pair(3000)
    ));
    let result: serde_json::Value = serde_json::from_slice(&dir.read("result")).unwrap();
    let times: Vec<u64> = serde_json::from_value(result["summary"]["times_us"].clone()).unwrap();
    let mean = times.iter().sum::<u64>() as f64 / 4.0;
    let lines = |indent| {
        times
            .iter()
            .map(|time| format!("{indent}{time}\n"))
            .collect::<String>()
    };
    assert_eq!(dir.text("times"), format!("17\n{}", lines("")));
    let block = format!(
        "Execution times (microseconds):\n{}Average: {mean:.0}\n",
        lines("\t")
    );
    assert!(times.len() == 4 && printed.contains(&block), "{printed}");

    let parts = ["compute_s", "communicate_s", "idle_s"].map(|part| column::<f64>(&result, part));
    for worker in 0..2 {
        let total: f64 = parts.iter().map(|part| part[worker]).sum();
        assert!((total * 1e6 - mean).abs() < 1.0);
    }
    assert!((column::<f64>(&result, "share").iter().sum::<f64>() - 1.0).abs() < 1e-9);
    assert_eq!(dir.stdout(&format!("{OTHELLO} -q")), "");
}

#[test]
fn exported_weights_follow_the_rating_and_import_again() {
    let dir = Workdir::new();
    let rated = dir.result(&format!(
        "{} --export_configuration w --skip_benchmark",
        pair(8192)
    ));
    let weights: Vec<f64> = dir
        .text("w")
        .lines()
        .map(|line| line.parse().unwrap())
        .collect();
    let ratings = column::<f64>(&rated, "rating");
    assert!((weights[0] - ratings[0] / (ratings[0] + ratings[1])).abs() < 1e-9);
    assert!(rated.get("summary").is_none());

    let imported = dir.result(&format!(
        "{} --import_configuration w --no-rebalance",
        pair(8192)
    ));
    assert_eq!(column::<Option<f64>>(&imported, "rating"), [None, None]);
    assert!((column::<f64>(&imported, "share")[1] - weights[1]).abs() < 0.01);
}

#[test]
fn wrong_weights_are_made_up_for_unless_that_is_forbidden() {
    let dir = Workdir::new();
    let run = |weights, flags| {
        dir.write("w", weights);
        dir.result(&format!(
            "{} --import_configuration w -n 1 {flags}",
            pair(204_800)
        ))
    };
    assert_eq!(
        column::<f64>(&run("99\n1", "-w 0 --no-rebalance"), "share"),
        [0.99, 0.01]
    );
    assert!(column::<f64>(&run("99\n1", "-w 0"), "share")[1] > 0.02);
    let second_solve = run("99\n1", "-w 1");
    assert!(column::<f64>(&second_solve, "weight")[1] > 0.02);
    assert_eq!(second_solve["summary"]["rebalanced"], 1);
    assert_eq!(column::<f64>(&run("0\n1", "-w 0"), "share"), [0.0, 1.0]);
}

#[test]
fn the_page_plots_whatever_was_measured() {
    let dir = Workdir::new();
    let page = |flags: &str| dir.stdout(&format!("{flags} --html -"));
    let (solved, rated) = (
        page(&pair(100)),
        page(&format!("{} --skip_benchmark", pair(100))),
    );
    for activity in ["Computing", "Communicating", "Idle"] {
        assert!(solved.contains(&format!(">{activity}<")), "{activity}");
    }
    assert!(rated.contains("Planned by weight") && !rated.contains("in a mean repeat"));
    let no_search = page("-c quadratic_sieve --left_digits 2 --right_digits 2");
    assert!(no_search.contains("in a mean repeat"));
}

#[test]
fn threads_follow_the_flag_and_then_openmp() {
    let dir = Workdir::new().set("OMP_NUM_THREADS", "3,1");
    assert_eq!(column::<u32>(&dir.result(OTHELLO), "threads"), [3]);
    assert_eq!(
        column::<u32>(&dir.result(&format!("{OTHELLO} --threads 5")), "threads"),
        [5]
    );
}

#[test]
fn a_time_limit_leaves_a_partial_result() {
    let result = Workdir::new().result(&format!("{} -n 1000000000 --time-limit 300ms", pair(100)));
    assert_eq!(result["meta"]["partial"], true);
}

#[test]
fn an_answer_on_standard_output_leaves_the_rest_to_standard_error() {
    let (dir, flags) = (Workdir::new(), format!("{OTHELLO} -o -"));
    assert_eq!(dir.stdout(&flags).lines().count(), 1);
    assert!(dir.complaint(&flags, 0).contains("Execution times"));
    assert_eq!(dir.complaint(&format!("{flags} -q"), 0), "");
}

#[test]
fn it_says_that_n_counts_solves_unless_ranks_are_given_too() {
    let notes = |flags: &str| Workdir::new().complaint(&format!("{OTHELLO} {flags}"), 0);
    assert!(notes("-n 4").contains("4 timed solves, on 1 rank; --ranks 4"));
    for flags in ["", "-n 1", "-n 4 --ranks 1", "-n 4 -q"] {
        assert_eq!(notes(flags), "", "{flags}");
    }
}

#[test]
fn names_with_underscores_take_dashes_too() {
    let dir = Workdir::new();
    let help = dir.stdout("--help");
    let words = help.split(|it: char| !it.is_ascii_lowercase() && !"-_".contains(it));
    let names = BTreeSet::from_iter(words.filter(|word| word.trim_matches('_').contains('_')));
    assert!(names.contains("--left_rows") && names.contains("matrix_online"));
    for name in names {
        let flag = if name.starts_with("--") { "" } else { "-c" };
        // A bad value of `-m` ends the reading of the flags, after the name has been accepted.
        let value = if flag.is_empty() && name != "--skip_benchmark" {
            "1"
        } else {
            ""
        };
        let flags = format!("{flag} {} {value} -m none", name.replace('_', "-"));
        dir.assert_refused(&flags, "'none' for '--mode");
    }
    let result = dir.result("--left-rows 7 --common-rows-columns 8 --right-columns 9");
    assert_eq!(
        result["summary"]["answer"],
        json!({"rows": 7, "common": 8, "columns": 9})
    );
}

#[test]
fn bad_flags_and_weights_are_refused() {
    let dir = Workdir::new();
    dir.write("w", "0.5\n0.25\n0.25\n");
    let import = format!("{} --import_configuration w", pair(10));
    dir.assert_refused(&import, "w: the number of weights is 3");
    dir.assert_refused("-n 0", "--numiter");
    dir.assert_refused("-c chess", "montecarlo_tree_search");
    dir.assert_refused("-o nowhere/answer", "--output: cannot write");
    dir.assert_refused("-i w -o ./w", "--output would overwrite the input");
    dir.assert_refused("-o - --json -", "both write to standard output");
}

#[test]
fn it_makes_its_manual_page_and_completions() {
    let dir = Workdir::new();
    assert!(dir.stdout("--generate man").contains(".SH EXAMPLES"));
    assert!(dir.stdout("--generate bash").contains("--numiter"));
}

#[test]
fn every_field_that_a_release_wrote_is_still_written() {
    for saved in crate::saved::results_of("fabric-dwarfs") {
        let now = Workdir::new().result(&format!("{} --iface lo", saved.flags));
        assert!(!column::<usize>(&now, "worker").is_empty());
        saved.assert_fields_are_in(&now);
    }
}
