//! Turns the command line into cases, and finds all that is wrong with them before any starts.

use std::{
    collections::{HashMap, HashSet},
    path::Path,
};

use anyhow::{Context, Error, Result, ensure};

use crate::{
    allocation::{AllocationMode, Allocator, NodeSplit},
    app::{About, Application, Source},
    flags::Measure,
    input::{
        mix::{self, End, Line},
        nodes::{MAX_NODES, Nodes},
        profile::Profile,
        suite,
    },
    launcher::{CommandLine, Placement},
    setup::{App, Limits, Role, Setup},
};

/// Past this many problems, the rest are unlikely to say anything new.
const MAX_PROBLEMS: usize = 20;

pub struct Plan {
    pub profile: Profile,
    pub cases: Vec<Case>,
    /// What may spoil the cases, but does not stop them.
    pub warnings: Vec<String>,
}

#[derive(Clone)]
pub struct Case {
    pub setup: Setup,
    /// For each application: what it is, and which of the allocator's shares is its own.
    members: Vec<(Source, usize)>,
    allocator: Allocator,
}

/// The nodes of one run.
pub struct Allocation {
    pub hosts: Vec<Vec<String>>,
    ppn: usize,
    is_oversubscribed: bool,
}

impl Allocation {
    fn new(hosts: Vec<Vec<String>>, ppn: usize) -> Self {
        let mut owners = HashMap::new();
        let mut shares = hosts.iter().enumerate();
        let is_oversubscribed = shares.any(|(id, share)| {
            share
                .iter()
                .any(|host| *owners.entry(host).or_insert(id) != id)
        });
        Self {
            hosts,
            ppn,
            is_oversubscribed,
        }
    }

    pub fn placement(&self, id: usize) -> Placement<'_> {
        Placement {
            hosts: &self.hosts[id],
            ppn: self.ppn,
            is_oversubscribed: self.is_oversubscribed,
        }
    }
}

impl Case {
    /// The nodes of each run in turn. A baseline has the very nodes that it has in the whole mix.
    pub fn allocations(&self) -> impl Iterator<Item = Allocation> {
        let mut allocator = self.allocator.clone();
        std::iter::repeat_with(move || {
            let whole = Allocation::new(allocator.allocate(), self.setup.ppn);
            let hosts = self
                .members
                .iter()
                .map(|(_, share)| whole.hosts[*share].clone());
            Allocation {
                hosts: hosts.collect(),
                ..whole
            }
        })
    }

    pub fn open(&self, profile: &Profile) -> Result<Vec<Box<dyn Application>>> {
        let members = self.members.iter().zip(&self.setup.apps).enumerate();
        let opened = members.map(|(id, ((source, _), app))| {
            let opened = source.open(&app.line, id, &app.hosts, self.setup.ppn, profile);
            opened.with_context(|| format!("application {id}"))
        });
        opened.collect()
    }

    /// Each victim that has something beside it, with only its companions; and its baseline key.
    pub fn baselines(&self) -> impl Iterator<Item = (String, Self)> {
        let Self { setup, members, .. } = self;
        let needs_one = |&id: &usize| {
            let app = &setup.apps[id];
            app.role() == Role::Victim
                && !app.collected().is_empty()
                && setup.beside(id).count() > 0
        };
        (0..members.len()).filter(needs_one).map(|victim| {
            let stays = |&id: &usize| id == victim || setup.apps[id].role() == Role::Companion;
            let kept = (0..members.len()).filter(stays);
            let mut alone = self.clone();
            (alone.setup.apps, alone.members) = kept
                .map(|id| (setup.apps[id].clone(), members[id].clone()))
                .unzip();
            alone.setup.is_baseline = true;
            (setup.baseline_key(victim), alone)
        })
    }
}

struct Planner<'a> {
    flags: &'a Measure,
    is_suite: bool,
    limits: Limits,
    nodes: Nodes,
    count: usize,
    substitutions: Vec<(String, String)>,
    profile: Profile,
    /// Suites repeat the same few lines, and each check starts a process.
    checked: HashMap<(Source, String, bool, bool, usize), About>,
    warnings: Vec<String>,
}

pub fn make(flags: &Measure, is_suite: bool) -> Result<Plan, Vec<Error>> {
    let mut planner = Planner::new(flags, is_suite).map_err(|error| vec![error])?;
    let entries = match is_suite {
        true => suite::read(&flags.input).map_err(|error| vec![error])?,
        false => vec![Ok(vec![flags.input.clone()])],
    };
    let mixes = entries.into_iter().flat_map(|entry| match entry {
        Ok(mixes) => mixes.into_iter().map(Ok).collect(),
        Err(problem) => vec![Err(problem)],
    });
    let (mut cases, mut problems, mut seen) = (Vec::new(), Vec::new(), HashSet::new());
    for mix in mixes {
        match mix.and_then(|mix| planner.cases_of(&mix)) {
            Ok(more) => cases.extend(more),
            Err(problem) if seen.insert(format!("{problem:#}")) => problems.push(problem),
            Err(_) => {}
        }
        if problems.len() == MAX_PROBLEMS {
            break;
        }
    }
    let (profile, warnings) = (planner.profile, planner.warnings);
    if problems.is_empty() {
        Ok(Plan {
            profile,
            cases,
            warnings,
        })
    } else {
        Err(problems)
    }
}

impl<'a> Planner<'a> {
    fn new(flags: &'a Measure, is_suite: bool) -> Result<Self> {
        let wanted = flags.launch.ranks;
        let fits = wanted.unwrap_or(1).saturating_mul(flags.ppn) <= MAX_NODES;
        ensure!(
            fits,
            "-n times -p is over the limit of {MAX_NODES} processes"
        );
        let nodes = Nodes::read(&flags.nodes, wanted)?;
        let launch_with = flags.launch.launch_with.as_deref();
        let mut profile = Profile::choose(flags.system.as_deref(), &nodes, launch_with)?;
        profile.env.extend(flags.variables()?);
        Ok(Self {
            flags,
            is_suite,
            limits: flags.limits(is_suite),
            count: wanted.unwrap_or(nodes.default_count()),
            nodes,
            substitutions: flags.substitutions()?,
            profile,
            checked: HashMap::new(),
            warnings: Vec::new(),
        })
    }

    fn cases_of(&mut self, mix: &Path) -> Result<Vec<Case>> {
        let lines = mix::read(mix, &self.substitutions)?;
        let modes = self
            .flags
            .allocationmode
            .as_deref()
            .unwrap_or(match self.is_suite {
                true => &[
                    AllocationMode::Linear,
                    AllocationMode::Random,
                    AllocationMode::Interleaved,
                ],
                false => &[AllocationMode::Linear],
            });
        let mut cases = Vec::new();
        for &mode in modes {
            for split in self.splits(mode, lines.len())? {
                cases.push(self.case(mix, &lines, mode, &split)?);
            }
        }
        Ok(cases)
    }

    /// A suite's default sweep only makes sense for two applications, and mode `c` has no split.
    fn splits(&self, mode: AllocationMode, apps: usize) -> Result<Vec<NodeSplit>> {
        let default: &[&str] = match apps {
            1 if self.is_suite => &["100"],
            2 if self.is_suite && mode != AllocationMode::Columns => &["20:80", "50:50", "80:20"],
            _ => &["e"],
        };
        let mut splits = match &self.flags.allocationsplit {
            Some(splits) => splits.clone(),
            None => default
                .iter()
                .map(|text| text.parse())
                .collect::<Result<_>>()?,
        };
        if mode == AllocationMode::Columns {
            splits.truncate(1);
        }
        Ok(splits)
    }

    fn case(
        &mut self,
        mix: &Path,
        lines: &[(String, Line)],
        mode: AllocationMode,
        split: &NodeSplit,
    ) -> Result<Case> {
        let (flags, count, listed) = (self.flags, self.count, self.nodes.slots());
        ensure!(
            mode == AllocationMode::Columns || count <= listed,
            "-n is {count}, but {} has {listed} nodes",
            flags.nodes.display()
        );
        let allocator = Allocator::new(&self.nodes, count, lines.len(), mode, split, flags.seed);
        let allocator = allocator.with_context(|| mix.display().to_string())?;
        let allocation = Allocation::new(allocator.clone().allocate(), flags.ppn);
        let used = allocation.hosts.concat();
        if used.len() > 1 && used.iter().all(|host| *host == used[0]) && !self.nodes.are_one_host()
        {
            self.warn(format!(
                "in mode {mode}, all {} nodes are the host {}, so no network is measured",
                used.len(),
                used[0]
            ));
        }

        let (mut apps, mut members) = (Vec::new(), Vec::new());
        for (id, (place, line)) in lines.iter().enumerate() {
            let (source, about) = self
                .check(mix, line, id, &allocation)
                .with_context(|| place.clone())?;
            members.push((source, id));
            apps.push(App {
                line: line.clone(),
                about,
                hosts: allocation.hosts[id].clone(),
            });
        }
        let setup = Setup {
            mix: mix.display().to_string(),
            is_baseline: false,
            system: self.profile.name.clone(),
            nodes: if mode == AllocationMode::Columns {
                allocation.hosts.iter().map(Vec::len).sum()
            } else {
                count
            },
            ppn: flags.ppn,
            allocation: mode.to_string(),
            split: split.text.clone(),
            seed: flags.seed,
            extra: flags.extrainfo.clone().unwrap_or_default(),
            limits: self.limits,
            apps,
        };
        Ok(Case {
            setup,
            members,
            allocator,
        })
    }

    fn check(
        &mut self,
        mix: &Path,
        line: &Line,
        id: usize,
        allocation: &Allocation,
    ) -> Result<(Source, About)> {
        let (last, timeout) = (line.last_event_s(), self.limits.timeout_s);
        ensure!(
            last < timeout,
            "it is scheduled for {last} s, and the time-out is {timeout} s"
        );
        let source = Source::find(&line.wrapper, mix, self.flags.builtin)?;
        let hosts = &allocation.hosts[id];
        let key = (
            source.clone(),
            line.args.clone(),
            line.collect,
            line.end == End::Exit,
            hosts.len(),
        );
        if let Some(about) = self.checked.get(&key) {
            return Ok((source, about.clone()));
        }
        let mut application = source.open(line, id, hosts, self.flags.ppn, &self.profile)?;
        if let Some(invocation) = application.prepare(hosts)? {
            let command = CommandLine::new(&self.profile, &invocation, &allocation.placement(id));
            let command = command.map_err(|cause| source.with_advice(cause))?;
            if let Some(cause) = command.absent_launcher() {
                // A plan may be tried on a laptop, for a cluster that has the launcher.
                match self.flags.dry_run {
                    true => self.warn(cause.to_string()),
                    false => return Err(source.with_advice(cause)),
                }
            }
            for cause in command.absent_files() {
                self.warn(format!("{}: {:#}", line.wrapper, source.with_advice(cause)));
            }
        }
        let about = application.about().clone();
        self.checked.insert(key, about.clone());
        Ok((source, about))
    }

    fn warn(&mut self, warning: String) {
        if self.warnings.len() < MAX_PROBLEMS && !self.warnings.contains(&warning) {
            self.warnings.push(warning);
        }
    }
}
