//! Standard input, output and error.

use assert_cmd::Command;

use crate::{DEADLINE, FABRIC_RUN, LOCAL, REMOTE, fabric_run, run_script};

#[test]
fn output_comes_in_whole_tagged_lines() {
    let script = "for line in $(seq 200); do printf $PMI_RANK-; printf $PMI_RANK; echo; done
        printf last; echo complaint >&2";
    let mut expected = [vec!["[0] 0-0"; 200], vec!["[1] 1-1"; 200]].concat();
    expected.extend(["[0] last", "[1] last"]);
    expected.sort();
    for place in [LOCAL, REMOTE] {
        let (_, lines, errors) = run_script(fabric_run(place).arg("--tag-output"), script);
        assert_eq!(lines, expected);
        assert!(errors.contains("[0] complaint\n") && errors.contains("[1] complaint\n"));
    }
}

#[test]
fn input_reaches_rank_0_alone_and_any_bytes_come_back() {
    let mut bytes = vec![0; 3 << 20];
    fastrand::Rng::with_seed(1).fill(&mut bytes[..1 << 19]);
    for place in [LOCAL, REMOTE] {
        let output = fabric_run(place)
            .arg("cat")
            .write_stdin(bytes.clone())
            .output()
            .unwrap();
        assert!(output.status.success() && output.stdout == bytes);
    }
}

#[test]
fn closed_output_ends_the_job_quietly_and_a_full_disk_loudly() {
    let shell = |script| {
        let mut shell = Command::new("sh");
        shell
            .args(["-c", script, FABRIC_RUN])
            .timeout(DEADLINE)
            .assert()
    };
    shell(r#""$0" -n 2 yes | head -1"#)
        .success()
        .stdout("y\n")
        .stderr("");
    let full = shell(r#""$0" echo result >/dev/full"#).code(1);
    assert!(String::from_utf8_lossy(&full.get_output().stderr).contains("No space left"));
}
