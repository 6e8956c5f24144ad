//! Holds the library's source to the rules of `docs/architecture.md`. Test code is exempt.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

const CRATES: [&str; 4] = ["src", "common/src", "launch/src", "../fabric/src"];
const TEST_FILES: [&str; 6] = [
    "tests",
    "simulation",
    "simulated",
    "models",
    "modelled",
    "forged_packets",
];

/// A file without its comments and its tests.
struct SourceFile {
    /// From the crate's `src`.
    path: PathBuf,
    code: String,
}

impl SourceFile {
    fn module(&self) -> &str {
        let first = Path::new(self.path.iter().next().unwrap());
        first.file_stem().unwrap().to_str().unwrap()
    }

    fn words(&self) -> impl Iterator<Item = &str> {
        words(&self.code)
    }
}

fn words(code: &str) -> impl Iterator<Item = &str> {
    let is_separator = |it: char| !it.is_alphanumeric() && it != '_';
    code.split(is_separator).filter(|word| !word.is_empty())
}

fn sources(folder: &str) -> Vec<SourceFile> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join(folder);
    let (mut paths, mut files) = (vec![root.clone()], Vec::new());
    while let Some(path) = paths.pop() {
        if TEST_FILES.contains(&path.file_stem().unwrap().to_str().unwrap()) {
            continue;
        }
        if path.is_dir() {
            paths.extend(fs::read_dir(path).unwrap().map(|it| it.unwrap().path()));
            continue;
        }
        let text = fs::read_to_string(&path).unwrap();
        let text = text.split("\nmod tests {").next().unwrap();
        let lines = text.lines().filter(|it| !it.trim_start().starts_with("//"));
        files.push(SourceFile {
            path: path.strip_prefix(&root).unwrap().into(),
            code: lines.collect::<Vec<_>>().join("\n"),
        });
    }
    assert!(files.len() > 5, "{folder} was not read");
    files
}

/// The runtime's top-level modules, in the order of `lib.rs`, and the module of each re-export.
fn layers() -> (Vec<String>, BTreeMap<String, String>) {
    let root = sources("src").into_iter().find(|it| it.module() == "lib");
    let (mut order, mut homes) = (Vec::new(), BTreeMap::new());
    for item in root.unwrap().code.split(';') {
        let item: Vec<_> = words(item).collect();
        if let [.., "mod", name] = item[..] {
            order.push(name.to_owned());
        } else if let Some(at) = item.iter().position(|&word| word == "use") {
            let home = item[at + 1];
            homes.extend(item[at + 2..].iter().map(|&it| (it.into(), home.into())));
        }
    }
    homes.extend(order.iter().map(|name| (name.clone(), name.clone())));
    (order, homes)
}

/// The first name of each path that starts at `root`.
fn names_under<'a>(code: &'a str, root: &'a str) -> impl Iterator<Item = &'a str> {
    code.split(root).skip(1).flat_map(|rest| {
        let list = rest.strip_prefix('{').and_then(|it| it.split(';').next());
        let paths = list.unwrap_or(rest).split(',');
        let count = if list.is_some() { usize::MAX } else { 1 };
        paths.take(count).filter_map(|path| words(path).next())
    })
}

#[test]
fn imports_point_down_the_list_of_modules() {
    let (order, homes) = layers();
    let place = |module: &str| order.iter().position(|it| it == module);
    let mut edges = BTreeSet::new();
    for file in sources("src").iter().filter(|it| it.module() != "lib") {
        let depth = file.path.iter().count() - usize::from(file.path.ends_with("mod.rs"));
        let root_by_super = "super::".repeat(depth);
        let names = names_under(&file.code, "crate::");
        for name in names.chain(names_under(&file.code, &root_by_super)) {
            // What has no place comes from another crate.
            if let Some(used) = homes.get(name).and_then(|home| place(home)) {
                let own = place(file.module()).unwrap();
                assert!(own <= used, "{:?} imports {name} from above", file.path);
                edges.insert((own, used));
            }
        }
    }
    assert!(edges.len() > 40, "only {} edges were found", edges.len());
}

#[test]
fn libfabric_threads_and_clocks_stay_in_their_layers() {
    let passive = [
        "collective",
        "segments",
        "fault",
        "lane",
        "protocol",
        "transport",
    ];
    for file in sources("src") {
        let may_name_libfabric = file.module() == "setup" || file.path.ends_with("ofi.rs");
        let names_libfabric = file.words().any(|word| word == "farside_fabric");
        assert!(may_name_libfabric || !names_libfabric, "{:?}", file.path);
        if passive.contains(&file.module()) {
            let mut events = names_under(&file.code, "event::");
            let has_clock = events.any(|name| matches!(name, "now" | "self" | "Timer"));
            let has_more = file
                .words()
                .any(|it| matches!(it, "Instant" | "spawn" | "sleep"));
            assert!(!has_clock && !has_more, "{:?}", file.path);
        }
    }
}

#[test]
fn no_two_types_share_a_name() {
    let mut homes = BTreeMap::new();
    for folder in CRATES {
        for file in sources(folder) {
            for line in file.code.lines() {
                let mut words = words(line)
                    .skip_while(|it| matches!(*it, "pub" | "crate" | "super" | "unsafe"));
                let kinds = ["struct", "enum", "trait", "type"];
                // An indented `type` is an associated one.
                if let (Some(kind), Some(name)) = (words.next(), words.next())
                    && kinds[..4 - usize::from(line.starts_with(' '))].contains(&kind)
                {
                    let here = Path::new(folder).join(&file.path);
                    homes
                        .entry(name.to_owned())
                        .or_insert(Vec::new())
                        .push(here);
                }
            }
        }
    }
    assert!(homes.len() > 200);
    homes.retain(|_, files| files.len() > 1);
    assert!(homes.is_empty(), "{homes:#?}");
}

#[test]
fn a_type_has_methods_in_at_most_six_files_and_most_in_one() {
    let mut files_of = BTreeMap::<String, BTreeSet<PathBuf>>::new();
    for file in CRATES.into_iter().flat_map(sources) {
        for line in file.code.lines().filter(|it| it.starts_with("impl")) {
            let mut depth = 0;
            let is_outside_brackets = |it: &char| {
                depth += i32::from(*it == '<') - i32::from(*it == '>');
                depth == 0
            };
            let header: String = line.chars().filter(is_outside_brackets).collect();
            let name = words(&header).last().unwrap().to_owned();
            files_of.entry(name).or_default().insert(file.path.clone());
        }
    }
    let in_one = files_of.values().filter(|files| files.len() == 1).count();
    assert!(
        in_one * 10 > files_of.len() * 8,
        "{in_one} of {}",
        files_of.len()
    );
    files_of.retain(|_, files| files.len() > 6);
    assert!(files_of.is_empty(), "{files_of:#?}");
}
