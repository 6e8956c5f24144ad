//! `fabric-info`, as users run it.

use std::time::Duration;

use assert_cmd::Command;
use serde_json::{Value, json};

const INFO: &str = env!("CARGO_BIN_EXE_fabric-info");

struct Run {
    status: Option<i32>,
    stdout: String,
    stderr: String,
}

impl Run {
    fn of(program: &str, arguments: &[&str], variables: &[(&str, &str)]) -> Self {
        let mut command = Command::new(program);
        command.args(arguments).envs(variables.iter().copied());
        let output = command.timeout(Duration::from_secs(60)).output().unwrap();
        Self {
            status: output.status.code(),
            stdout: String::from_utf8(output.stdout).unwrap(),
            stderr: String::from_utf8(output.stderr).unwrap(),
        }
    }

    fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap()
    }
}

#[test]
fn one_host_would_use_native_tcp_on_loopback() {
    let run = Run::of(INFO, &["--json", "-n", "2"], &[]);
    assert_eq!((run.status, run.stderr.as_str()), (Some(0), ""));
    let report = run.json();
    assert!(matches!(
        report["choice"]["provider"].as_str(),
        Some("tcp" | "net")
    ));
    assert_eq!(report["choice"]["interfaces"][1]["address"], "127.0.0.1");
    assert_eq!(report["rows"][0]["ranks"], json!([0, 1]));
    assert_eq!(report["differences"], json!([]));

    let text = Run::of(INFO, &[], &[]).stdout;
    assert!(
        text.contains("lo 127.0.0.1/8: a job on one host listens on loopback only"),
        "{text}"
    );
}

#[test]
fn a_list_of_interfaces_is_dealt_to_the_ranks() {
    let run = Run::of(
        INFO,
        &["--json", "-n", "2", "--iface", "127.0.0.0/8, nonesuch"],
        &[],
    );
    assert_eq!(run.status, Some(1));
    let error = run.json()["choice"]["error"].to_string();
    assert!(
        error.contains("no interface nonesuch") && error.contains("lo 127.0.0.1/8"),
        "{error}"
    );
}

#[test]
fn what_is_missing_is_named_with_what_to_do() {
    for (variable, value, status, phrase) in [
        ("FARSIDE_PROVIDER", "pigeon", 1, "tcp;ofi_rxm"),
        (
            "FARSIDE_LIBFABRIC",
            "/no/such/libfabric.so",
            1,
            "unset the variable",
        ),
        ("FARSIDE_LIBFABRIC", "libc.so.6", 1, "fi_version"),
        (
            "FI_PROVIDER",
            "pigeon",
            1,
            "FI_PROVIDER=pigeon hides all others",
        ),
        ("FARSIDE_IFACE", "10.0.0.0/99", 2, "not a subnet"),
    ] {
        let Run {
            status: got,
            stderr,
            ..
        } = Run::of(INFO, &[], &[(variable, value)]);
        assert_eq!((got, stderr.lines().count()), (Some(status), 1), "{stderr}");
        assert!(stderr.contains(phrase), "{stderr}");
    }
}

#[test]
fn ranks_that_cannot_agree_still_get_a_report() {
    let script = r#"[ "$PMI_RANK" = 1 ] && export FARSIDE_LIBFABRIC=/no/such/file; exec "$0""#;
    let arguments = ["-n", "2", "sh", "-c", script, INFO];
    let Run { status, stdout, .. } = Run::of(env!("CARGO_BIN_EXE_fabric-run"), &arguments, &[]);
    assert_eq!(status, Some(1));
    let difference = stdout.lines().find(|line| line.contains("libfabric is"));
    assert!(
        difference.is_some_and(|line| line.contains("missing on") && line.contains("(rank 1)")),
        "{stdout}"
    );
    assert!(
        stdout.contains("cannot load libfabric from FARSIDE_LIBFABRIC"),
        "{stdout}"
    );
}
