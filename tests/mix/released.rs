//! The data folders that releases left are reported and resumed, and new ones have their fields.

use std::{fs, path::Path, process::Command};

use serde_json::{Value, json};

use crate::{
    saved::{Recorded, assert_keeps, results_of},
    workdir::{Workdir, assert_holds, field},
};

/// For each release, its result of this script, and a copy of its folder.
fn recorded(script: &str) -> Vec<(Recorded, Workdir)> {
    let own = |saved: &Recorded| saved.path.ends_with(format!("mix-{script}.json"));
    let unpack = |saved: Recorded| {
        let dir = Workdir::new("");
        let folder = saved.path.ancestors().nth(2).unwrap().join("mix/.");
        let mut copy = Command::new("cp");
        assert!(
            copy.arg("-R")
                .arg(folder)
                .arg(dir.path(""))
                .status()
                .unwrap()
                .success()
        );
        (saved, dir)
    };
    let found = Vec::from_iter(results_of("fabric-mix").into_iter().filter(own).map(unpack));
    assert!(!found.is_empty());
    found
}

/// Equal wherever `saved` has a field.
fn assert_same(saved: &Value, now: &Value) {
    match (saved, now) {
        (Value::Object(saved), _) => saved
            .iter()
            .for_each(|(key, it)| assert_same(it, &now[key])),
        (Value::Array(saved), Value::Array(now)) if saved.len() == now.len() => {
            saved
                .iter()
                .zip(now)
                .for_each(|(saved, now)| assert_same(saved, now));
        }
        _ => match saved.as_f64().zip(now.as_f64()) {
            Some((saved, now)) => {
                assert!((saved - now).abs() <= 1e-9 * saved.abs(), "{saved} {now}")
            }
            None => assert_eq!(saved, now),
        },
    }
}

#[test]
fn a_report_gives_the_rows_that_the_release_gave() {
    for script in ["finished", "interrupted"] {
        for (saved, dir) in recorded(script) {
            let now = dir.measure(&format!("report {script}"));
            for part in ["rows", "failures"] {
                assert_same(&saved.result[part], &now[part]);
            }
        }
    }
}

#[test]
fn an_interrupted_suite_resumes() {
    for (saved, dir) in recorded("interrupted") {
        // The launch that interrupts it is past.
        dir.write("launches", "\n\n\n");
        let ended = dir.run(&format!("{} --json result", saved.flags), 0);
        assert_holds(&ended.stdout, "case 1 of 2: done earlier");
        assert_holds(&ended.stdout, "resuming after run 2");
        let now = dir.json("result");
        assert_eq!(field(&now, "path"), field(&saved.result, "path"));
        assert_eq!(field(&now, "runs"), json!([5, 5]));
    }
}

#[test]
fn a_new_folder_has_every_file_and_field() {
    for (saved, dir) in recorded("finished") {
        dir.run(
            &format!("{} -d new --iface lo --json result", saved.flags),
            1,
        );
        let now = dir.json("result");
        saved.assert_fields_are_in(&now);
        let folders = [&saved.result, &now].map(|result| field(result, "path"));
        let [old, new] = folders.each_ref().map(|paths| paths.as_array().unwrap());
        assert_eq!(old.len(), new.len());
        let heading = |file: &Path| dir.read(file).lines().next().unwrap().to_owned();
        for (old, new) in old.iter().zip(new) {
            let [old, new] = [old, new].map(|path| dir.path(path.as_str().unwrap()));
            for file in fs::read_dir(&old)
                .unwrap()
                .map(|it| it.unwrap().file_name())
            {
                assert!(new.join(&file).exists(), "{file:?} is gone");
            }
            let case = |folder: &Path| dir.json(folder.join("case.json"));
            assert_keeps(&case(&old), &case(&new), "case.json");
            assert_eq!(
                heading(&old.join("data.csv")),
                heading(&new.join("data.csv"))
            );
        }
        let index = |data: &str| heading(&Path::new(data).join("description.csv"));
        assert_eq!(index("finished"), index("new"));
    }
}
