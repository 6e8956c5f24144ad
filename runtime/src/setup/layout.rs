//! Which ranks share a machine, a host and memory, worked out from what each says of itself.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::hash::Hash;

use serde::{Deserialize, Serialize};

use super::memory_share::MemoryShare;
use crate::os::memory_limits::MemoryLimit;

/// Each lane takes an endpoint, its buffers and its connections, so more must be asked for.
const MOST_DEFAULT_LANES: usize = 8;

/// Where a rank runs.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Place {
    /// The name that the launcher was given, or else the host's own. No two hosts share one.
    pub host: String,
    /// Numbers the hosts from 0. Ranks on one host share a kernel and a network namespace.
    pub host_id: usize,
    /// Numbers the machines from 0. Ranks on one machine share a kernel, and so its cores.
    pub machine_id: usize,
}

/// What a rank knows of its surroundings.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Locality {
    pub host: String,
    pub boot_id: String,
    pub network_namespace: u64,
    pub pid_namespace: u64,
    pub user_namespace: u64,
    pub user: u32,
    pub cores: Vec<usize>,
    /// Whether it is willing to share memory.
    pub shm: bool,
    pub memory_limits: Vec<MemoryLimit>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct HostEntry {
    pub name: String,
    machine: usize,
    /// Its machine has more ranks than they have cores.
    pub is_oversubscribed: bool,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct RankEntry {
    pub host: usize,
    /// Ranks with the same number can map each other's memory.
    memory_group: Option<usize>,
    /// Its share of the cores, as a number of lanes.
    pub lanes: usize,
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Layout {
    pub hosts: Vec<HostEntry>,
    /// By rank.
    #[serde(with = "super::runs")]
    pub ranks: Vec<RankEntry>,
    /// By rank.
    #[serde(with = "super::runs")]
    memory_shares: Vec<Option<MemoryShare>>,
}

/// Numbers the distinct keys in order of first appearance.
fn classes<K: Eq + Hash>(keys: impl Iterator<Item = K>) -> Vec<usize> {
    let mut numbers = HashMap::new();
    let number = |key| {
        let next = numbers.len();
        *numbers.entry(key).or_insert(next)
    };
    keys.map(number).collect()
}

impl Layout {
    pub(super) fn new(ranks: &[Locality]) -> Self {
        let machines = classes(ranks.iter().map(|rank| &rank.boot_id));
        let host_ids = classes(ranks.iter().map(|it| (&it.boot_id, it.network_namespace)));
        let spaces = ranks.iter().zip(&host_ids);
        // Two user namespaces never may both trace the other's processes.
        let groups = classes(
            spaces.map(|(rank, host)| (host, rank.pid_namespace, rank.user_namespace, rank.user)),
        );
        let limits =
            (machines.iter().zip(ranks)).map(|(&machine, it)| (machine, &it.memory_limits[..]));

        let mut ranks_on = vec![0; ranks.len()];
        let mut claims = vec![HashMap::<usize, u32>::new(); ranks.len()];
        for (rank, &machine) in ranks.iter().zip(&machines) {
            ranks_on[machine] += 1;
            for &core in &rank.cores {
                *claims[machine].entry(core).or_default() += 1;
            }
        }

        let mut layout = Self {
            memory_shares: MemoryShare::of_ranks(&limits.collect::<Vec<_>>()),
            ..Self::default()
        };
        let mut name_uses = HashMap::<&str, usize>::new();
        for (index, rank) in ranks.iter().enumerate() {
            let (machine, host) = (machines[index], host_ids[index]);
            if host == layout.hosts.len() {
                let uses = name_uses.entry(&rank.host).or_default();
                *uses += 1;
                layout.hosts.push(HostEntry {
                    name: match *uses {
                        1 => rank.host.clone(),
                        nth => format!("{}#{nth}", rank.host),
                    },
                    machine,
                    is_oversubscribed: ranks_on[machine] > claims[machine].len(),
                });
            }
            // A core that several ranks may use counts as a fraction for each.
            let fraction = |core| 1.0 / f64::from(claims[machine][core]);
            let share: f64 = rank.cores.iter().map(fraction).sum();
            layout.ranks.push(RankEntry {
                host,
                memory_group: rank.shm.then_some(groups[index]),
                lanes: ((share + 1e-6) as usize).clamp(1, MOST_DEFAULT_LANES),
            });
        }
        layout
    }

    pub(super) fn host_of(&self, rank: usize) -> &HostEntry {
        &self.hosts[self.ranks[rank].host]
    }

    pub(super) fn place(&self, rank: usize) -> Place {
        let host = self.host_of(rank);
        Place {
            host: host.name.clone(),
            host_id: self.ranks[rank].host,
            machine_id: host.machine,
        }
    }

    pub(super) fn ranks_on(&self, host: usize) -> impl Iterator<Item = usize> {
        (0..self.ranks.len()).filter(move |&rank| self.ranks[rank].host == host)
    }

    pub(super) fn memory_share(&self, rank: usize) -> Option<MemoryShare> {
        self.memory_shares[rank]
    }

    /// `None` if it is not willing to share memory.
    pub(super) fn memory_group(&self, rank: usize) -> Option<usize> {
        self.ranks[rank].memory_group
    }

    /// Whether any two ranks share memory.
    pub(super) fn has_local_peers(&self) -> bool {
        let (mut groups, mut seen) = (
            self.ranks.iter().flat_map(|it| it.memory_group),
            HashSet::new(),
        );
        groups.any(|group| !seen.insert(group))
    }

    /// Puts each of these ranks, and each of their local peers, in a group of its own.
    pub(super) fn dissolve_groups_of(&mut self, ranks: &[usize]) {
        let group_of = |&rank: &usize| self.ranks.get(rank)?.memory_group;
        let groups: HashSet<_> = ranks.iter().filter_map(group_of).collect();
        // The first groups are numbered below the job's size.
        for (unused, entry) in (self.ranks.len()..).zip(&mut self.ranks) {
            if entry.memory_group.is_some_and(|it| groups.contains(&it)) {
                entry.memory_group = Some(unused);
            }
        }
    }

    /// The hosts whose ranks are in several groups, in order.
    pub(super) fn divided_hosts(&self) -> Vec<usize> {
        let mut groups = BTreeMap::<usize, HashSet<usize>>::new();
        for entry in &self.ranks {
            groups
                .entry(entry.host)
                .or_default()
                .extend(entry.memory_group);
        }
        groups.retain(|_, groups| groups.len() > 1);
        groups.into_keys().collect()
    }

    /// Whether `rank` shares memory with none, though others on its host are willing.
    pub(super) fn is_isolated(&self, rank: usize) -> bool {
        let is_willing = |other: usize| other != rank && self.memory_group(other).is_some();
        self.local_peers(rank).len() == 1 && self.ranks_on(self.ranks[rank].host).any(is_willing)
    }

    /// The ranks that can share memory with `rank`, itself included.
    pub(super) fn local_peers(&self, rank: usize) -> Vec<usize> {
        let group @ Some(_) = self.ranks[rank].memory_group else {
            return vec![rank];
        };
        (0..self.ranks.len())
            .filter(|&other| self.ranks[other].memory_group == group)
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rank(boot_id: &str, network_namespace: u64, cores: std::ops::Range<usize>) -> Locality {
        Locality {
            host: boot_id.into(),
            boot_id: boot_id.into(),
            network_namespace,
            pid_namespace: 1,
            user_namespace: 1,
            user: 1000,
            cores: cores.collect(),
            shm: true,
            memory_limits: vec![MemoryLimit {
                bytes: 1 << 38,
                cgroup: None,
            }],
        }
    }

    #[test]
    fn hosts_machines_and_local_peers_are_told_apart() {
        let plain = rank("a", 1, 0..8);
        let layout = Layout::new(&[
            plain.clone(),
            rank("b", 1, 0..8),
            rank("a", 2, 0..8),
            Locality {
                pid_namespace: 2,
                ..plain.clone()
            },
            Locality {
                user: 0,
                ..plain.clone()
            },
            plain.clone(),
            Locality {
                shm: false,
                ..plain.clone()
            },
            Locality {
                shm: false,
                ..plain
            },
        ]);
        let place = |rank| {
            let Place {
                host,
                host_id,
                machine_id,
            } = layout.place(rank);
            format!("{host} {host_id} {machine_id}")
        };
        assert_eq!(
            [0, 1, 2, 3].map(place),
            ["a 0 0", "b 1 1", "a#2 2 0", "a 0 0"]
        );
        assert_eq!(
            [0, 2, 3, 4, 6].map(|rank| layout.local_peers(rank)),
            [vec![0, 5], vec![2], vec![3], vec![4], vec![6]]
        );
    }

    #[test]
    fn a_group_that_fails_its_trial_leaves_the_others_whole() {
        let (a, b) = (rank("a", 1, 0..8), rank("b", 1, 0..8));
        let contained = Locality {
            user_namespace: 2,
            ..b.clone()
        };
        let alone = rank("c", 1, 0..8);
        let mut layout = Layout::new(&[a.clone(), a, b.clone(), b, contained, alone]);
        assert_eq!(layout.divided_hosts(), [1]);
        layout.dissolve_groups_of(&[1]);
        assert_eq!(layout.divided_hosts(), [0, 1]);
        assert_eq!(layout.local_peers(2), [2, 3]);
        let isolated = (0..6).filter(|&rank| layout.is_isolated(rank));
        assert_eq!(isolated.collect::<Vec<_>>(), [0, 1, 4]);
        assert!(layout.has_local_peers());
        layout.dissolve_groups_of(&[2]);
        assert!(!layout.has_local_peers());
    }

    #[test]
    fn what_every_rank_fetches_grows_with_hosts_and_not_with_ranks() {
        let placed = |n: usize| Locality {
            shm: n < 5000,
            ..rank(&format!("node{:03}", n / 100), 1, n % 100..n % 100 + 1)
        };
        let layout = Layout::new(&(0..10_000).map(placed).collect::<Vec<_>>());
        let bytes = postcard::to_extend(&layout, Vec::new()).unwrap();
        assert!(bytes.len() < 1600, "{}", bytes.len());
        let copy: Layout = postcard::from_bytes(&bytes).unwrap();
        assert!(copy.ranks == layout.ranks);
        assert_eq!(copy.place(9999).host, "node099");
    }

    #[test]
    fn lanes_follow_a_ranks_share_of_the_cores() {
        let of = |cores: &[std::ops::Range<usize>]| {
            let ranks: Vec<_> = cores
                .iter()
                .zip(0..)
                .map(|(cores, n)| rank("a", n, cores.clone()))
                .collect();
            let layout = Layout::new(&ranks);
            let lanes: Vec<_> = layout.ranks.iter().map(|entry| entry.lanes).collect();
            (lanes, layout.host_of(0).is_oversubscribed)
        };
        assert_eq!(of(&[0..3, 3..4, 4..64]), (vec![3, 1, 8], false));
        assert_eq!(of(&[0..6, 0..6, 0..6]), (vec![2, 2, 2], false));
        assert_eq!(of(&[0..1, 1..2, 0..1]), (vec![1, 1, 1], true));
    }
}
