//! Statistics, and the files that hold them.

use serde_json::{Value, json};

use crate::workdir::{Workdir, assert_holds, field};

/// Each launch prints the next line of `values`, a sample for each word.
const NEXT_VALUES: &str =
    "sh.toml,'echo >> launches; sed -n $(wc -l < launches)p values | xargs -n 1',1,0,";

#[track_caller]
fn assert_near(value: &Value, expected: f64) {
    assert!(
        (value.as_f64().unwrap() - expected).abs() < 1e-3,
        "{value} is not {expected}"
    );
}

#[test]
fn files_are_as_blink_writes_them_and_the_user_s_own_are_left_alone() {
    let dir = Workdir::new(
        "sh.toml,'seq 2',1,0,\nsh.toml,true,0,0,\nsh.toml,'[ $PMI_RANK = 1 ] || echo 0.5',1,0,",
    );
    let nodes = "localhost\n127.0.0.1\n127.0.0.1\nlocalhost\n";
    dir.write("nodes", nodes);
    dir.write("tmp/mine", "kept");
    let ended = dir.run(
        "run mix nodes -n 4 -as 25:25:50 -mx 2 -ro file -e '=a,\"b\"'",
        0,
    );
    assert_eq!(ended.stdout, "");
    assert_eq!(
        (dir.read("nodes"), dir.read("tmp/mine")),
        (nodes.into(), "kept".into())
    );

    let folder = &dir.listed()[0];
    assert_eq!(
        dir.read("data/description.csv"),
        format!(
            "app_mix,system,numnodes,allocation_mode,allocation_split,ppn,out_format,extra,path\n\
             mix,local,4,l,25:25:50,1,csv,\"'=a,\"\"b\"\"\",{}\n",
            folder.display()
        )
    );
    let shape = folder.to_string_lossy().replace(char::is_numeric, "0");
    assert_eq!(shape, "./data/local/0000-00-00_00:00:00");
    assert_eq!(
        dir.read(folder.join("data.csv")),
        "0_Time_s,2_Time_s\n1.0,0.5\n2.0,0.5\n1.0,\n2.0,\n"
    );
    assert_eq!(dir.read(folder.join("hostnames_2")), "127.0.0.1\nlocalhost");
    assert_holds(
        &dir.read(folder.join("run_log")),
        "at the run limit after 2 runs",
    );

    let saved = dir.json(folder.join("case.json"));
    assert_eq!(
        (&saved["case"]["seed"], &saved["case"]["runs"][1]["samples"]),
        (&json!(1), &json!([2, 1]))
    );
    let converged = [0, 1].map(|column| saved["columns"][column]["converged"].clone());
    assert_eq!(converged, [false, true]);
}

#[test]
fn reshuffled_runs_record_the_nodes_that_they_used() {
    let dir = Workdir::new("sh.toml,'echo $FARSIDE_HOST >> used; echo 1',1,0,\nsh.toml,true,0,0,");
    dir.write("nodes", "a\nb\nc\nd");
    // `env` stands in for ssh, so every host is this one.
    dir.run(
        "run mix nodes -n 2 -am +r -s 7 -mn 4 --launch-with 'env NODE={host}'",
        0,
    );
    let folder = &dir.listed()[0];
    let saved = dir.json(folder.join("case.json"));
    let recorded =
        [0, 1, 2, 3].map(|run| saved["case"]["runs"][run]["hosts"][0][0].as_str().unwrap());
    assert_eq!(dir.read("used").lines().collect::<Vec<_>>(), recorded);
    assert_eq!(dir.read(folder.join("hostnames_0")), recorded[0]);
    assert!(
        recorded.iter().any(|host| *host != recorded[0]),
        "{recorded:?}"
    );
}

#[test]
fn runs_stop_once_their_means_agree() {
    let dir = Workdir::new(NEXT_VALUES);
    // The intervals over 2, 3 and 4 means are 25.4, 4.97 and 2.60 wide, and the limit is 3.03.
    // Over the samples, that of the first run alone is 0 wide.
    dir.write(
        "values",
        "100 100 100\n102 102 102\n101 101 101\n101 101 101\n999",
    );
    let result = dir.measure("run mix local -n 1 -mn 1 -b 0.03");
    let row = &result["rows"][0];
    assert_eq!(
        (&row["status"], &row["runs"], &row["samples"]),
        (&json!("converged"), &json!(4), &json!(12))
    );
    assert_near(&row["low"], 99.7008);
    assert_near(&row["high"], 102.2992);
}

#[test]
fn only_goals_need_to_converge_unless_all_are_asked_to() {
    let dir = Workdir::new("two.toml,'echo 1 $$',1,0,");
    let noisy = "[[metric]]\nname = 'Pid'\nunit = ''\ncolumn = 2\nconverge = false";
    dir.write("two.toml", &(dir.read("sh.toml") + noisy));
    let runs = |flags| {
        field(
            &dir.measure(&format!("run mix local -n 1 -mn 3 -mx 4 -b 0 {flags}")),
            "runs",
        )
    };
    assert_eq!([runs(""), runs("-ca")], [json!([3]), json!([4])]);
}

#[test]
fn a_baseline_gives_the_slowdown_and_a_report_finds_it_again() {
    let dir = Workdir::new(&format!("sh.toml,'exec sleep 600',0,0,f\n{NEXT_VALUES}"));
    dir.write("values", "9\n10\n11\n27\n30\n33\n18\n20\n22");
    dir.write("suite", "mix\nmix");
    let result =
        dir.measure("suite suite local -n 2 -am l -sp e -mx 3 --baseline --html page.html");
    assert_eq!(field(&result, "aggressor"), json!([null, "sh", "sh"]));
    let slowdown = field(&result, "slowdown");
    assert_eq!(slowdown[0], Value::Null);
    for (name, expected) in [("ratio", 3.0), ("low", 2.3915), ("high", 3.7634)] {
        assert_near(&slowdown[1][name], expected);
    }
    assert_near(&slowdown[2]["ratio"], 2.0);
    assert_holds(&dir.read("page.html"), "<svg");
    assert_eq!(
        dir.read(dir.listed()[0].join("mix")),
        format!(",\n{NEXT_VALUES}\n")
    );
    assert_eq!(field(&dir.measure("report"), "slowdown"), slowdown);
}

#[test]
fn a_lower_rate_is_a_slowdown() {
    let dir = Workdir::new(&format!("{NEXT_VALUES}\nsh.toml,'exec sleep 600',0,0,f"));
    dir.write("sh.toml", &dir.read("sh.toml").replace("\"s\"", "\"GB/s\""));
    dir.write("values", "8\n2");
    let slowdown = field(
        &dir.measure("run mix local -n 2 -mx 1 --baseline"),
        "slowdown",
    );
    assert_eq!(
        slowdown[1],
        json!({"ratio": 4.0, "low": null, "high": null, "against": "alone"})
    );
}

#[test]
fn the_index_names_blink_s_system_and_marks_a_pattern_that_stood_in() {
    let dir = Workdir::new("./null_dummy.py,,0,0,\nsh.toml,'echo $#' : echo,1,0,");
    dir.write("null_dummy.py", "raise SystemExit");
    let line = "BLINK_SYSTEM=lumi run mix local -n 2 -mx 1 --builtin --iface lo";
    assert_eq!(field(&dir.measure(line), "mean"), json!([1.0]));
    dir.run(&format!("{line} -e night"), 0);
    for row in [
        ",csv,builtin,./data/lumi/",
        ",csv,night+builtin,./data/lumi/",
    ] {
        assert_holds(
            &dir.read("data/description.csv"),
            &format!("mix,lumi,2,l,e,1{row}"),
        );
    }
    let refusal = dir.run("BLINK_SYSTEM=../up run mix local -n 2", 2).stderr;
    assert_holds(&refusal, "BLINK_SYSTEM: the name \"../up\"");
}
