//! A team's members by host, and the tree that joins them within each host first.
//!
//! Here a host is a set of ranks that share memory.

use std::collections::BTreeMap;
use std::ops::Range;

use super::schedule::Tree;

/// Up to this many members on one host send to each other directly.
const LARGEST_MESH: usize = 16;

/// One member's edges in a tree.
pub(crate) struct Edges {
    pub parent: Option<usize>,
    /// The largest subtree is last.
    pub children: Vec<usize>,
    /// The root's last child, which heads the other half of the tree.
    pub twin: usize,
}

impl Edges {
    /// In a `tree` whose places hold the members that `rank_at` gives.
    pub fn of(tree: Tree, rank_at: impl Fn(usize) -> usize) -> Self {
        Self {
            parent: tree.parent().map(&rank_at),
            children: tree.children().map(&rank_at).collect(),
            twin: tree.twin().map_or(usize::MAX, rank_at),
        }
    }

    pub fn neighbours(&self) -> impl Iterator<Item = usize> {
        self.parent.iter().chain(&self.children).copied()
    }
}

/// Its ranks are the team's.
pub(crate) struct Hierarchy {
    /// The members, host by host. Hosts are in the order of their first members.
    order: Vec<usize>,
    /// Where each host starts in `order`, and then its length.
    starts: Vec<usize>,
    /// This member's host, and its place in `order`.
    host: usize,
    position: usize,
    is_in_rank_order: bool,
    edges: Edges,
}

impl Hierarchy {
    /// `hosts` has the same value for members on the same host.
    pub fn new(rank: usize, hosts: impl Iterator<Item = usize>) -> Self {
        let mut firsts = BTreeMap::new();
        let first_on = |(member, host)| *firsts.entry(host).or_insert(member);
        let leaders: Vec<usize> = hosts.enumerate().map(first_on).collect();
        let size = leaders.len();
        let mut order: Vec<_> = (0..size).collect();
        order.sort_by_key(|&member| leaders[member]);
        let mut starts: Vec<_> = (0..size)
            .filter(|&it| leaders[order[it]] == order[it])
            .collect();
        let count = starts.len();
        starts.push(size);
        let position = order
            .iter()
            .position(|&it| it == rank)
            .expect("it is a member");
        let host = starts.partition_point(|&start| start <= position) - 1;
        let locals = &order[starts[host]..starts[host + 1]];
        let edges = if count == 1 {
            Edges::of(Tree::new(rank, size), |it| it)
        } else {
            let within = Tree::undivided(position - starts[host], locals.len());
            let mut edges = Edges::of(within, |it| locals[it]);
            if edges.parent.is_none() {
                let between = Edges::of(Tree::new(host, count), |it| order[starts[it]]);
                (edges.parent, edges.twin) = (between.parent, between.twin);
                edges.children.extend(between.children);
            }
            edges
        };
        Self {
            is_in_rank_order: order.is_sorted(),
            order,
            starts,
            host,
            position,
            edges,
        }
    }

    pub fn edges(&self) -> &Edges {
        &self.edges
    }

    /// The order in which a wave merges the members' values.
    pub fn order(&self) -> &[usize] {
        &self.order
    }

    pub fn position(&self) -> usize {
        self.position
    }

    pub fn is_in_rank_order(&self) -> bool {
        self.is_in_rank_order
    }

    pub fn host(&self) -> usize {
        self.host
    }

    pub fn host_count(&self) -> usize {
        self.starts.len() - 1
    }

    pub fn host_of(&self, rank: usize) -> usize {
        let position = self.order.iter().position(|&it| it == rank);
        self.starts
            .partition_point(|&start| Some(start) <= position)
            - 1
    }

    pub fn members_on(&self, hosts: Range<usize>) -> &[usize] {
        &self.order[self.starts[hosts.start]..self.starts[hosts.end]]
    }

    /// The members on this one's host, itself included, in rank order.
    pub fn locals(&self) -> &[usize] {
        self.members_on(self.host..self.host + 1)
    }

    pub fn leader(&self, host: usize) -> usize {
        self.order[self.starts[host]]
    }

    /// Whether the tree is the one that the ranks alone would give.
    pub fn is_flat(&self) -> bool {
        self.host_count() == 1 || self.host_count() == self.order.len()
    }

    /// Whether a message between every two members costs less than a wave, and leaves no link untried.
    pub fn is_mesh(&self) -> bool {
        let size = self.order.len();
        size <= 2 || self.host_count() == 1 && size <= LARGEST_MESH
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tree_has_one_edge_between_hosts_for_each_host_but_the_first() {
        let mut random = fastrand::Rng::with_seed(1);
        for size in 1..60 {
            let hosts: Vec<_> = (0..size).map(|_| random.usize(..1 + size / 5)).collect();
            let of = |rank| Hierarchy::new(rank, hosts.iter().copied());
            let (mut crossings, mut visited, mut stack) = (0, Vec::new(), vec![0]);
            while let Some(rank) = stack.pop() {
                visited.push(rank);
                for &child in of(rank).edges().children.iter().rev() {
                    assert_eq!(of(child).edges().parent, Some(rank));
                    crossings += usize::from(hosts[child] != hosts[rank]);
                    stack.push(child);
                }
            }
            assert_eq!(
                (&visited[..], crossings + 1),
                (of(0).order(), of(0).host_count())
            );
        }
    }
}
