//! Racks and switches: a name and a host list on each line, or Slurm's `topology.conf`.

use std::{
    collections::{HashMap, HashSet},
    path::Path,
};

use farside::launch::Hosts;
use farside_launch::{hosts::title_in, text_file};

/// Over all groups. Past this, a mistyped range would exhaust the machine.
const MAX_MEMBERS: usize = 1 << 22;
const FORM: &str = "write a name and then its hosts, as in `rack1 node[01-16]`";

/// Named sets of hosts. A host may be in several, as under a leaf switch and its spine.
#[derive(Clone, Debug, Default)]
pub struct Groups {
    groups: Vec<Group>,
}

#[derive(Clone, Debug, Default)]
struct Group {
    line: usize,
    name: String,
    hosts: Vec<String>,
    /// The switches below it, until their hosts are added to its own.
    switches: Vec<String>,
}

impl Groups {
    /// Reads lines such as `rack1 node[01-16]` or `SwitchName=leaf1 Nodes=node[01-16]`.
    pub fn read(path: &Path) -> anyhow::Result<Self> {
        Ok(text_file::read(path, Self::parse)?)
    }

    /// Each group's name and hosts, in the order of the file. No group is empty or repeats a host.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &[String])> {
        (self.groups.iter()).map(|group| (group.name.as_str(), group.hosts.as_slice()))
    }

    fn parse(text: &str) -> Result<Self, String> {
        let mut lines = Vec::from_iter(text_file::continued_lines(text));
        for (_, line) in &mut lines {
            line.truncate(line.find('#').unwrap_or(line.len()));
        }
        lines.retain(|(_, line)| !line.chars().all(is_padding));
        let is_slurm = (lines.iter()).any(|(_, line)| slurm_name(&settings(line)).is_some());
        let mut tree = Tree::default();
        for (line, text) in lines {
            let group = match is_slurm {
                true => slurm_group(&text),
                false => listed_group(&text, tree.groups.is_empty()).map(Some),
            };
            let added = group.and_then(|it| it.map_or(Ok(()), |it| tree.add(Group { line, ..it })));
            added.map_err(|cause| format!("line {line}: {cause}"))?;
        }
        let groups = tree.flatten()?;
        if groups.is_empty() {
            return Err("no group with a host is named".into());
        }
        if !is_slurm {
            check_order(&groups)?;
        }
        Ok(Self { groups })
    }
}

fn is_padding(letter: char) -> bool {
    letter.is_whitespace() || ",;\"".contains(letter)
}

fn host_list(list: &str) -> Result<Vec<String>, String> {
    let hosts = Hosts::parse(list).map_err(|cause| cause.to_string())?;
    Ok(hosts.names().map(str::to_owned).collect())
}

fn listed_group(line: &str, is_first: bool) -> Result<Group, String> {
    let ends_name = |letter| is_padding(letter) || ":=".contains(letter);
    let quoted = line.strip_prefix('"').and_then(|rest| rest.split_once('"'));
    let unquoted = || line.split_at(line.find(ends_name).unwrap_or(line.len()));
    let (name, rest) = quoted.unwrap_or_else(unquoted);
    // Two colons start an IPv6 address.
    let marked = (rest.trim_start().strip_prefix([':', '='])).filter(|it| !it.starts_with(':'));
    let (name, list) = (name.trim(), marked.unwrap_or(rest));
    if name.is_empty() || name.contains('[') || list.chars().all(is_padding) {
        return Err(FORM.into());
    }
    let hosts = host_list(list)?;
    // Any word passes for a name or a host, so only a colon settles a line that looks wrong.
    let is_prose = list.starts_with(' ') && !line.contains(|it: char| it.is_ascii_digit());
    let shape = |word: &str| word.replace(|it: char| it.is_ascii_digit(), "0");
    let cells = list.replace(' ', ",");
    let prose = (is_first && is_prose).then(|| line.trim_matches(is_padding));
    let doubt = if let Some(title) = title_in(&cells).or(prose) {
        Some(format!(
            "`{title:.80}` looks like a title; start the line with `#`"
        ))
    } else {
        let is_host = hosts
            .iter()
            .any(|it| it != name && shape(it) == shape(name));
        is_host.then(|| format!("`{name:.80}` looks like a host; {FORM}"))
    };
    if let (Some(doubt), None) = (doubt, marked) {
        return Err(format!(
            "{doubt}, or put `:` after `{name:.80}` if that names a group"
        ));
    }
    Ok(Group {
        name: name.into(),
        hosts,
        ..Group::default()
    })
}

/// Refuses a file with a host and then its rack on each line, which would read as many groups of
/// the same one host.
fn check_order(groups: &[Group]) -> Result<(), String> {
    let mut seen = HashSet::new();
    let is_single = |group: &Group| group.hosts.len() == 1;
    match groups.iter().find(|group| !seen.insert(&group.hosts)) {
        Some(Group { line, hosts, .. }) if groups.iter().all(is_single) => Err(format!(
            "line {line}: `{}` looks like a group's name; {FORM}",
            hosts[0]
        )),
        _ => Ok(()),
    }
}

/// The `Key=value` pairs of a line, with keys in lower case. A value runs up to the next key.
fn settings(line: &str) -> Vec<(String, &str)> {
    let mut pieces = line.split('=').map(str::trim).peekable();
    let mut key = pieces.next().unwrap_or_default();
    let mut pairs = Vec::new();
    while let Some(piece) = pieces.next() {
        let (value, next_key) = match pieces.peek() {
            Some(_) => piece.rsplit_once(is_padding).unwrap_or(("", piece)),
            None => (piece, ""),
        };
        let name = key.trim_matches(is_padding).to_lowercase();
        pairs.push((name, value.trim_matches(is_padding)));
        key = next_key;
    }
    pairs
}

fn slurm_name<'a>(settings: &[(String, &'a str)]) -> Option<&'a str> {
    let is_name = |key: &str| matches!(key, "switchname" | "blockname");
    (settings.iter()).find_map(|(key, value)| is_name(key).then_some(*value))
}

/// `None` for a line of other settings, such as `BlockSizes`.
fn slurm_group(line: &str) -> Result<Option<Group>, String> {
    let settings = settings(line);
    let lists = |wanted: &'static str| {
        let pairs = settings.iter().filter(move |(key, _)| key == wanted);
        pairs.map(|(_, list)| *list)
    };
    let has_members = lists("nodes").chain(lists("switches")).next().is_some();
    let name = match slurm_name(&settings) {
        Some(name) if !name.is_empty() => name,
        None if !settings.is_empty() && !has_members => return Ok(None),
        _ => return Err("a line of topology.conf needs `SwitchName=` or `BlockName=`".into()),
    };
    if lists("switchname").chain(lists("blockname")).count() > 1 {
        return Err("write one switch or block on a line".into());
    }
    // Slurm lets a block stand empty, to keep a place for later nodes.
    let is_placeholder = settings.len() == 1 && settings[0].0 == "blockname";
    if !has_members && !is_placeholder {
        return Err(format!("`{name:.80}` has neither `Nodes=` nor `Switches=`"));
    }
    let names = |key| {
        let filled = lists(key).filter(|list| !matches!(*list, "" | "(null)"));
        let lists: Result<Vec<_>, _> = filled.map(host_list).collect();
        lists.map(|lists| lists.concat())
    };
    Ok(Some(Group {
        name: name.into(),
        hosts: names("nodes")?,
        switches: names("switches")?,
        ..Group::default()
    }))
}

/// Groups that may still name others.
#[derive(Default)]
struct Tree {
    groups: Vec<Group>,
    by_lowercase_name: HashMap<String, usize>,
    members: usize,
}

impl Tree {
    fn add(&mut self, group: Group) -> Result<(), String> {
        let (name, index) = (&group.name, self.groups.len());
        if let Some(earlier) = self.by_lowercase_name.insert(name.to_lowercase(), index) {
            return Err(format!(
                "`{name:.80}` is also on line {}; give each group one line, and put a name \
                 with spaces in double quotes",
                self.groups[earlier].line
            ));
        }
        self.count(group.hosts.len() + group.switches.len())?;
        self.groups.push(group);
        Ok(())
    }

    fn count(&mut self, members: usize) -> Result<(), String> {
        self.members += members;
        match self.members > MAX_MEMBERS {
            true => Err(format!("the groups have more than {MAX_MEMBERS} members")),
            false => Ok(()),
        }
    }

    /// Gives each switch the hosts of those below it. The walk keeps its own stack, since a file
    /// may nest to any depth.
    fn flatten(mut self) -> Result<Vec<Group>, String> {
        let mut is_on_path = vec![false; self.groups.len()];
        for root in 0..self.groups.len() {
            let mut path = vec![(root, 0)];
            while let Some((index, next)) = path.pop() {
                let (group, line) = (&self.groups[index], self.groups[index].line);
                is_on_path[index] = next < group.switches.len();
                let Some(name) = group.switches.get(next) else {
                    self.groups[index].finish();
                    continue;
                };
                let Some(&child) = self.by_lowercase_name.get(&name.to_lowercase()) else {
                    return Err(format!("line {line}: no line defines the switch `{name}`"));
                };
                if is_on_path[child] {
                    return Err(format!("line {line}: the switch `{name}` is below itself"));
                }
                if self.groups[child].switches.is_empty() {
                    let hosts = self.groups[child].hosts.clone();
                    (self.count(hosts.len())).map_err(|cause| format!("line {line}: {cause}"))?;
                    self.groups[index].hosts.extend(hosts);
                    path.push((index, next + 1));
                } else {
                    path.extend([(index, next), (child, 0)]);
                }
            }
        }
        self.groups.retain(|group| !group.hosts.is_empty());
        Ok(self.groups)
    }
}

impl Group {
    fn finish(&mut self) {
        let mut seen = HashSet::new();
        self.hosts.retain(|host| seen.insert(host.to_lowercase()));
        self.switches.clear();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn groups(text: &str) -> Vec<String> {
        let groups = Groups::parse(text).unwrap_or_else(|cause| panic!("{text:?}: {cause}"));
        let shown = |(name, hosts): (_, &[String])| format!("{name}: {}", hosts.join(" "));
        groups.iter().map(shown).collect()
    }

    #[test]
    fn a_list_of_racks_reads_in_every_spelling() {
        for text in [
            "r1 n[1-2],gpu1\nr2 n3",
            "\u{feff}# racks\r\n r1:\tn1 n2:4 gpu1 # front\r\n\r\nr2 : n3\r\n",
            "r1,n1,n2,gpu1\n,,,\nr2,n3,,",
            "\"r1\";\"n[1,2], gpu1\"\r\"r2\";\"n3\"",
            "r1=n1,N1,\\\n  n2 slots=2,gpu1\nr2 = n3",
        ] {
            assert_eq!(groups(text), ["r1: n1 n2 gpu1", "r2: n3"], "{text:?}");
        }
        let settled = ["login: head", "c1: c2", "io: disk"];
        assert_eq!(groups("login: head\nc1: c2\nio disk"), settled);
        assert_eq!(groups("\"Rack A\" ::1"), ["Rack A: ::1"]);
    }

    #[test]
    fn a_switch_holds_the_hosts_of_all_below_it() {
        let text = "SwitchName=top Switches=mid,s3 LinkSpeed=100\n\
            switchname = mid  SWITCHES = s[1-2] # spine\n\
            SwitchName=s1 Level=0 Nodes=n[1-2], gpu1\n\
            Nodes=\"n[2-3]\" SwitchName=s2\n\
            SwitchName=s3 \\\n Nodes=n4 Switches=(null)";
        let all = "top: n1 n2 gpu1 n3 n4";
        let below = [
            "mid: n1 n2 gpu1 n3",
            "s1: n1 n2 gpu1",
            "s2: n2 n3",
            "s3: n4",
        ];
        assert_eq!(groups(text), [&[all][..], &below].concat());
        let blocks = "BlockName=b1 Nodes=n[1-2]\nBlockName=spare\nBlockSizes=2,4";
        assert_eq!(groups(blocks), ["b1: n1 n2"]);
    }

    #[test]
    fn switches_nest_to_any_depth() {
        let link = |n| format!("SwitchName=s{n} Switches=s{}\n", n + 1);
        let text = String::from_iter((0..20_000).map(link)) + "SwitchName=s20000 Nodes=a";
        assert_eq!(groups(&text)[0], "s0: a");
    }

    #[test]
    fn a_refusal_names_the_line_and_the_cause() {
        for (text, expected) in [
            ("# nothing", "no group"),
            ("r1 a\nr2", "line 2: write a name and then its hosts"),
            ("n[1,2]", "line 1: write a name and then its hosts"),
            ("Rack  Hosts\nr1 a", "line 1: `Hosts` looks like a title"),
            (
                "Our cluster,,\nr1,a,b",
                "line 1: `Our cluster` looks like a title",
            ),
            ("r1,n1\n,n2,n3", "line 2: write a name and then its hosts"),
            ("n1,n2,r1", "line 1: `n1` looks like a host"),
            ("n1 rack1\nn2 rack1", "line 2: `rack1` looks like a group's"),
            ("r1 a\n\nr2 n[3-1]", "line 3: host list: `3-1`"),
            ("Rack A,n1\nRack B,n2", "line 2: `Rack` is also on line 1"),
            ("SwitchName=a Node=n1", "line 1: `a` has neither"),
            (
                "SwitchName=a Nodes=n\nSwichName=b Nodes=m",
                "line 2: a line",
            ),
            ("SwitchName=a Nodes=n\nInclude more.conf", "line 2: a line"),
            ("SwitchName=a Nodes=n SwitchName=b", "line 1: write one"),
            ("\nSwitchName=a Switches=b", "line 2: no line defines"),
            (
                "SwitchName=a Switches=b\nSwitchName=b Switches=A",
                "line 2: the switch `A` is below itself",
            ),
        ] {
            let refusal = Groups::parse(text).unwrap_err();
            assert!(refusal.starts_with(expected), "{text:?}: {refusal}");
        }
    }
}
