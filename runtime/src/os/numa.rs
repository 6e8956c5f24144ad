//! How far an adapter is from a set of cores, as sysfs says.

use std::fs;
use std::path::{Path, PathBuf};

/// The kernel's distance from a NUMA node to itself, and its usual one to another.
const LOCAL: u32 = 10;
const REMOTE: u32 = 20;
/// The device classes that adapters belong to.
const CLASSES: [&str; 3] = ["infiniband", "cxi", "net"];

/// The mean distance from `cores` to the adapter with one of these `names`. An adapter whose place
/// is not known counts as local.
pub(crate) fn distance(sysfs: &Path, names: &[&str], cores: &[usize]) -> u32 {
    let Some(device) = find_device(sysfs, names) else {
        return LOCAL;
    };
    let nodes = sysfs.join("devices/system/node");
    let cores_of = |node: usize| list(&nodes.join(format!("node{node}/cpulist")));
    // It is -1 where the firmware does not say.
    let home = list(&device.join("numa_node")).pop();
    let local_cores = list(&device.join("local_cpulist"));
    let row = home.map(|node| list(&nodes.join(format!("node{node}/distance"))));
    // A row has an entry for each node that is online.
    let others: Vec<_> = (list(&nodes.join("online")).into_iter().map(cores_of))
        .zip(row.unwrap_or_default())
        .collect();
    let from = |core: &usize| match others.iter().find(|(cores, _)| cores.contains(core)) {
        _ if local_cores.contains(core) => LOCAL,
        Some(&(_, distance)) => distance as u32,
        None if local_cores.is_empty() => LOCAL,
        None => REMOTE,
    };
    (cores
        .iter()
        .map(from)
        .sum::<u32>()
        .checked_div(cores.len() as u32))
    .unwrap_or(LOCAL)
}

fn find_device(sysfs: &Path, names: &[&str]) -> Option<PathBuf> {
    // efa adds the endpoint's type to the device's name.
    let names = names.iter().map(|name| name.trim_end_matches("-rdm"));
    let mut places = names.flat_map(|name| CLASSES.map(|it| format!("class/{it}/{name}/device")));
    places.find_map(|place| Some(sysfs.join(place)).filter(|it| it.exists()))
}

/// The numbers in a file such as `0-3,8` or `10 21`. Empty if it is missing or holds none.
fn list(file: &Path) -> Vec<usize> {
    let text = fs::read_to_string(file).unwrap_or_default();
    let range = |item: &str| {
        let (first, last) = item.split_once('-').unwrap_or((item, item));
        Some(first.parse().ok()?..=last.parse().ok()?)
    };
    let items = text.split([',', ' ', '\n']);
    items.filter_map(range).flatten().collect()
}

#[cfg(test)]
pub(crate) mod tests {
    use super::*;

    /// Two sockets of two nodes, numbered 0, 1, 4 and 5, each with four cores. The adapters are
    /// given by their folder under `class`, their node and their local cores.
    pub(crate) fn made_up_sysfs(adapters: &[(&str, &str, &str)]) -> tempfile::TempDir {
        let root = tempfile::tempdir().unwrap();
        let write = |path: String, text: &str| {
            let path = root.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, format!("{text}\n")).unwrap();
        };
        write("devices/system/node/online".into(), "0-1,4-5");
        for (node, cores, distances) in [
            (0, "0-3", "10 12 32 32"),
            (1, "4-7", "12 10 32 32"),
            (4, "8-9,10-11", "32 32 10 12"),
            (5, "12-15", "32 32 12 10"),
        ] {
            write(format!("devices/system/node/node{node}/cpulist"), cores);
            write(
                format!("devices/system/node/node{node}/distance"),
                distances,
            );
        }
        for (adapter, node, cores) in adapters {
            write(format!("class/{adapter}/device/numa_node"), node);
            write(format!("class/{adapter}/device/local_cpulist"), cores);
        }
        root
    }

    #[test]
    fn distances_follow_the_nodes_and_an_unknown_place_is_local() {
        let sysfs = made_up_sysfs(&[
            ("infiniband/mlx5_0", "0", "0-3"),
            ("infiniband/rdmap16s27", "4", "8-11"),
            ("cxi/cxi1", "5", ""),
            ("net/eth0", "-1", "0-7"),
            ("net/eth1", "-1", ""),
        ]);
        let from_each_node =
            |name| [0, 4, 8, 12].map(|core| distance(sysfs.path(), &[name], &[core]));
        assert_eq!(from_each_node("mlx5_0"), [10, 12, 32, 32]);
        assert_eq!(from_each_node("rdmap16s27-rdm"), [32, 32, 10, 12]);
        assert_eq!(from_each_node("cxi1"), [32, 32, 12, 10]);
        assert_eq!(from_each_node("eth0"), [10, 10, 20, 20]);
        assert_eq!(from_each_node("eth1"), [10; 4]);
        assert_eq!(from_each_node("absent"), [10; 4]);
        assert_eq!(distance(sysfs.path(), &["ib0", "mlx5_0"], &[0, 15]), 21);
        assert_eq!(distance(sysfs.path(), &["mlx5_0"], &[]), 10);
    }
}
