//! TOML wrappers, and Python ones as Blink's users write them.

use serde_json::json;

use crate::workdir::{Workdir, assert_holds, field};

/// A wrapper whose class derives from `parent`, such as `base.base`, and has this body.
fn python(parent: &str, body: &str) -> String {
    let module = parent.split('.').next().unwrap();
    let path = "sys.path.append(os.environ['BLINK_ROOT'] + '/wrappers')";
    format!("import os, sys\n{path}\nimport {module}\n\nclass app({parent}):{body}")
}

#[test]
fn a_toml_wrapper_fills_in_its_command_and_reads_a_fresh_file() {
    let dir = Workdir::new("tools/w.toml,-m 4K 'two words',1,0,");
    dir.write(
        "tools/w.sh",
        "[ -e out ] || echo \"t=$1 t=$# t=$EXTRA\" > out",
    );
    dir.write(
        "tools/w.toml",
        "name = 'solver'\ncommand = 'sh {dir}/w.sh {ranks} {args}'\nsize_flag = '-m'\nenv.EXTRA = 9\n\
         [[metric]]\nname = 'Step'\nunit = 'ms'\nfrom = 'out'\npattern = 't=(\\d+)'",
    );
    let stderr = dir.run("run mix local -n 1 --json result", 1).stderr;
    assert_holds(
        &stderr,
        "application 0 (solver): metric Step: this run did not write out",
    );
    let row = &dir.json("result")["rows"][0];
    assert_eq!(
        (&row["bytes"], &row["status"]),
        (&json!(4096), &json!("failed"))
    );
    let samples = dir.read(format!("{}/data.csv", row["path"].as_str().unwrap()));
    assert_eq!(samples, "0_Step_ms\n1.0\n4.0\n9.0\n");
    assert!(dir.listed().is_empty());
}

#[test]
fn a_python_wrapper_lives_across_runs_and_an_empty_one_shifts_no_column() {
    let dir = Workdir::new("./wrappers/quiet.py,,1,0,\n./wrappers/counts.py,7,1,0,");
    let quiet = "\n    metadata = [{'name': 'none', 'unit': 's', 'conv': False}]";
    dir.write("wrappers/quiet.py", &python("base.base", quiet));
    let counts = "
    metadata = [{'name': 'Transfer Time', 'unit': 's', 'conv': True}]
    runs = 0
    def get_binary_path(self):
        return 'echo'
    def read_data(self):
        print('a wrapper may print')
        self.runs += 1
        assert (self.id_num, self.num_nodes, self.process.returncode) == (1, 1, 0)
        return [[int(self.stdout) * self.runs] * self.num_metrics]";
    dir.write("wrappers/counts.py", &python("base.base", counts));
    let log = dir.run("run mix local -n 2 -mx 2", 0).stdout;
    assert_holds(&log, "1: Python wrapper ./wrappers/counts.py");
    assert_holds(&log, "command: none");
    assert_eq!(
        dir.read(dir.listed()[0].join("data.csv")),
        "0_none_s,1_Transfer Time_s\n,7.0\n,14.0\n"
    );
    assert!(!dir.path("wrappers/__pycache__").exists());
}

#[test]
fn the_shared_python_modules_read_their_programs_output() {
    let dir =
        Workdir::new("micro.py,-msgsize 131072,1,0,\ngpu.py,-x 10,1,0,\nnccl.py,-b 8 -e 8,1,0,");
    let gpu = "\tTransfer size (B): 8, Transfer Time (s):  0.25, Bandwidth (GiB/s):  4.0, Iteration 0\n\
               [Average] Transfer size (B): 8, Transfer Time (s):  9, Bandwidth (GiB/s):  9, Error: 0\n";
    let nccl = "# size count type redop root time algbw busbw #wrong time algbw busbw #wrong\n\
                8 2 float sum -1 21.5 0.1 0.2 0 22.5 0.3 0.4 N/A\n";
    for (name, parent, output) in [
        (
            "micro",
            "microbench_common.microbench",
            "banner\ntitles\n2,1,3,2,2\nRan 1.\n",
        ),
        ("gpu", "gpubench_common.gpubench", gpu),
        ("nccl", "nccl_common.ncclbase", nccl),
    ] {
        dir.write(name, output);
        let body = format!("\n    def get_binary_path(self): return 'sh -c \"cat {name}\"'");
        dir.write(&format!("{name}.py"), &python(parent, &body));
    }
    let result = dir.measure("run mix local -n 3 -mx 1");
    assert_eq!(
        field(&result, "metric"),
        json!(["Max-Duration", "Transfer Time", "time-oop"])
    );
    assert_eq!(field(&result, "bytes"), json!([131072, 1024, 8]));
    assert_eq!(field(&result, "gbit_per_s"), json!([null, 32.0, 0.8]));
    let samples = dir.read(dir.listed()[0].join("data.csv"));
    assert_holds(
        &samples,
        "2_busbw-ip_GB/s\n2.0,1.0,3.0,2.0,2.0,0.25,4.0,21.5,0.1,0.2,22.5,0.3,0.4\n",
    );
}

#[test]
fn a_python_wrapper_s_fault_is_named_and_only_it_needs_python() {
    let dir = Workdir::new("bad.py,,1,0,");
    dir.write(
        "bad.py",
        &python(
            "base.base",
            "\n    def run_app(self): return os.environ['UNSET_PATH']",
        ),
    );
    dir.assert_refused(
        "run mix local -n 1",
        "bad.py line 6: KeyError: 'UNSET_PATH'",
    );
    assert_holds(
        &dir.run("PATH=/nowhere run mix local -n 1", 2).stderr,
        "needs python3",
    );
    dir.write(
        "sh.toml",
        &dir.read("sh.toml").replace("\"sh\"", "\"/bin/sh\""),
    );
    dir.write("mix", "sh.toml,'echo 1',1,0,");
    dir.run("PATH=/nowhere run mix local -n 1 -mx 1", 0);
}
