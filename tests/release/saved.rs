//! The results that releases saved, for the tests of every command.

use std::{
    fs,
    mem::discriminant,
    path::{Path, PathBuf},
};

use serde_json::Value;

pub struct Recorded {
    pub path: PathBuf,
    pub result: Value,
    /// The arguments that made it.
    pub flags: String,
}

/// What each release saved with this command.
pub fn results_of(command: &str) -> Vec<Recorded> {
    let package = Path::new(env!("CARGO_MANIFEST_DIR"));
    let mut folders = package.ancestors().map(|it| it.join("tests/release"));
    let releases = folders.find(|folder| folder.is_dir()).unwrap();
    let entries = |folder: &Path| fs::read_dir(folder).unwrap().map(|it| it.unwrap().path());
    let mut found = Vec::new();
    for release in entries(&releases).filter(|it| it.join("results").is_dir()) {
        let runs = fs::read_to_string(release.join("runs.txt")).unwrap();
        for path in entries(&release.join("results")) {
            let result: Value = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
            let name = format!("{} ", path.file_stem().unwrap().display());
            let run = runs.lines().find_map(|line| line.strip_prefix(&name));
            if result["command"] == command {
                let run = run.map_or_else(|| script_of(&release, &name), str::to_owned);
                let flags = run.split_once(command).unwrap().1.replace("\"$@\"", "");
                found.push(Recorded {
                    path,
                    result,
                    flags,
                });
            }
        }
    }
    assert!(!found.is_empty(), "no release saved a result of {command}");
    found
}

/// The result `mix-NAME` was made by `mix/NAME.sh`.
fn script_of(release: &Path, name: &str) -> String {
    let script = name.trim().replacen('-', "/", 1) + ".sh";
    fs::read_to_string(release.join(script)).unwrap()
}

impl Recorded {
    /// Every field must be in `now` too, with the same type.
    pub fn assert_fields_are_in(&self, now: &Value) {
        assert_keeps(&self.result, now, &self.path.display().to_string());
    }
}

/// Null stands for any type, and a list's last item for those that are missing.
pub fn assert_keeps(saved: &Value, now: &Value, at: &str) {
    match (saved, now) {
        (Value::Null, _) | (_, Value::Null) => {}
        (Value::Object(saved), Value::Object(now)) => {
            for (name, saved) in saved {
                let at = format!("{at}.{name}");
                let now = now.get(name).unwrap_or_else(|| panic!("{at} is gone"));
                assert_keeps(saved, now, &at);
            }
        }
        (Value::Array(saved), Value::Array(now)) => {
            for (index, saved) in saved.iter().enumerate() {
                let now = now.get(index).or(now.last()).unwrap_or(&Value::Null);
                assert_keeps(saved, now, &format!("{at}[{index}]"));
            }
        }
        _ => assert_eq!(discriminant(saved), discriminant(now), "{at} is {now}"),
    }
}
