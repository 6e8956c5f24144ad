//! Checks a launch, and works out which ranks go where with what.

use std::collections::HashMap;
use std::env;
use std::ffi::{OsStr, OsString};
use std::io::{self, IsTerminal};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::time::Duration;

use farside_common::variables::{DEFAULT_START_TIMEOUT, start_timeout};
use farside_common::{Error, Result, error, host};

use super::connection::Template;
use super::protocol::{HostPlan, InputMode, Program};
use super::{AppContext, Launch, MAX_RANKS, Variable, console};

const DEFAULT_TEMPLATE: &str = "ssh {host}";
const DEFAULT_CONNECT_TIMEOUT: Duration = Duration::from_secs(60);
const DEFAULT_PEER_TIMEOUT: Duration = Duration::from_secs(30);
/// Several heartbeats, however short the peer timeout is.
const MIN_PEER_TIMEOUT: Duration = Duration::from_secs(4);
/// Past this, a mistyped count would exhaust the machine.
const MAX_RANKS_PER_HOST: usize = 4096;

pub(super) struct Placement {
    /// Only those that have ranks.
    pub(super) hosts: Vec<HostPlacement>,
    /// For each rank, an index into `hosts`.
    pub(super) host_of: Vec<usize>,
    /// Each with the first rank that runs it.
    programs: Vec<(usize, Program)>,
    pub(super) template: Template,
    pub(super) connect_timeout: Duration,
    pub(super) start_timeout: Duration,
    /// What all hosts' plans have in common.
    pub(super) plan: HostPlan,
}

pub(super) struct HostPlacement {
    pub(super) name: String,
    /// Whether the user named it.
    pub(super) is_listed: bool,
    pub(super) is_local: bool,
    pub(super) ranks: Vec<usize>,
}

impl Placement {
    pub(super) fn of(launch: &Launch) -> Result<Self> {
        let counts = count_ranks(launch)?;
        let size = counts.iter().sum();
        let (hosts, host_of) = place(launch, &counts)?;
        if !hosts.iter().any(|host| host.is_listed) {
            if launch.launch_with.is_some() {
                let why = "a launch command needs a list of hosts";
                return Err(Error::Setting(why.into()));
            }
            if !launch.meant_for_one_host {
                refuse_in_allocation(launch, size)?;
            }
        }
        let variables = variables(launch)?;
        let input = match (&launch.transcript, hosts[0].is_local) {
            (Some(_), _) => InputMode::Nothing,
            // Ranks are not in the terminal's foreground group, so cannot read it themselves.
            (None, true) if !io::stdin().is_terminal() => InputMode::Inherited,
            (None, _) => InputMode::Forwarded,
        };
        let any_remote = hosts.iter().any(|host| !host.is_local);
        let (mut programs, mut first_rank) = (Vec::new(), 0);
        for (part, count) in launch.parts.iter().zip(counts) {
            programs.push((first_rank, program(part, any_remote)?));
            first_rank += count;
        }
        let start_timeout = duration_in(&variables, "FARSIDE_START_TIMEOUT").or(start_timeout()?);
        let plan = HostPlan {
            size,
            input,
            terminal: console::terminal().filter(|_| !launch.tag_output),
            peer_timeout: duration_in(&variables, "FARSIDE_PEER_TIMEOUT")
                .unwrap_or(DEFAULT_PEER_TIMEOUT)
                .max(MIN_PEER_TIMEOUT),
            variables,
            ..HostPlan::default()
        };
        Ok(Self {
            hosts,
            host_of,
            programs,
            template: Template::parse(launch.launch_with.as_deref().unwrap_or(DEFAULT_TEMPLATE))?,
            connect_timeout: start_timeout.unwrap_or(DEFAULT_CONNECT_TIMEOUT),
            start_timeout: start_timeout.unwrap_or(DEFAULT_START_TIMEOUT),
            plan,
        })
    }

    pub(super) fn piped(mut self) -> Self {
        (self.plan.input, self.plan.terminal) = (InputMode::Piped, None);
        self
    }

    pub(super) fn program_of(&self, rank: usize) -> &Program {
        let after = self.programs.partition_point(|&(first, _)| first <= rank);
        &self.programs[after - 1].1
    }
}

/// How many ranks each part has.
fn count_ranks(launch: &Launch) -> Result<Vec<usize>> {
    let slots = launch.hosts.as_ref().map_or(1, |hosts| hosts.slots());
    let count = |part: &AppContext| part.ranks.or(launch.ranks).unwrap_or(slots);
    let counts: Vec<_> = launch.parts.iter().map(count).collect();
    let size: usize = counts.iter().sum();
    match launch.ranks {
        _ if !(1..=MAX_RANKS).contains(&size) => Err(Error::Setting(format!(
            "a job has from 1 to {MAX_RANKS} ranks, not {size}"
        ))),
        Some(asked) if asked != size => Err(Error::Setting(format!(
            "{asked} ranks are asked for, but the appfile has {size}"
        ))),
        _ => Ok(counts),
    }
}

/// The hosts in order of their first ranks, and each rank's index among them.
fn place(launch: &Launch, counts: &[usize]) -> Result<(Vec<HostPlacement>, Vec<usize>)> {
    let here = host::name();
    let own_names = ["localhost", "127.0.0.1", "::1", &here];
    let mut shared_slots = launch.hosts.iter().flat_map(|hosts| hosts.endless_slots());
    let (mut hosts, mut host_of) = (Vec::new(), Vec::new());
    let mut indices = HashMap::new();
    for (part, &count) in launch.parts.iter().zip(counts) {
        let mut own_slots = part.hosts.iter().flat_map(|hosts| hosts.endless_slots());
        for _ in 0..count {
            let listed = own_slots.next().or_else(|| shared_slots.next());
            let known = indices.entry(listed.map(str::to_lowercase));
            let index = *known.or_insert(hosts.len());
            if index == hosts.len() {
                let is_here = |name| own_names.iter().any(|own| own.eq_ignore_ascii_case(name));
                hosts.push(HostPlacement {
                    name: listed.unwrap_or(&here).into(),
                    is_listed: listed.is_some(),
                    is_local: listed
                        .is_none_or(|name| is_here(name) && launch.launch_with.is_none()),
                    ranks: Vec::new(),
                });
            }
            hosts[index].ranks.push(host_of.len());
            host_of.push(index);
        }
    }
    match hosts.iter().find(|it| it.ranks.len() > MAX_RANKS_PER_HOST) {
        Some(host) => Err(Error::Setting(format!(
            "{} ranks on {} are over the limit of {MAX_RANKS_PER_HOST} for one host",
            host.ranks.len(),
            host.name
        ))),
        None => Ok((hosts, host_of)),
    }
}

fn program(part: &AppContext, any_remote: bool) -> Result<Program> {
    let directory = match &part.directory {
        Some(directory) => Some(std::path::absolute(directory)),
        None => any_remote.then(env::current_dir),
    };
    let directory = directory.transpose();
    let directory = directory.map_err(error::system("find the working directory"))?;
    Ok(Program {
        name: part.program.clone(),
        path: any_remote.then(|| find_on_path(&part.program)).flatten(),
        args: part.args.clone(),
        directory: directory.map(Into::into),
        variables: part.variables.iter().map(resolve).collect::<Result<_>>()?,
    })
}

/// Running on one node of several would silently measure the wrong thing.
fn refuse_in_allocation(launch: &Launch, size: usize) -> Result<()> {
    let nodes = ["SLURM_JOB_NUM_NODES", "SLURM_NNODES"]
        .iter()
        .find_map(|name| env::var(name).ok()?.parse::<usize>().ok());
    let Some(nodes) = nodes.filter(|&nodes| nodes > 1) else {
        return Ok(());
    };
    let refuse = |remedy| {
        Err(Error::Setting(format!(
            "this Slurm allocation has {nodes} nodes, and all ranks would start on this one; \
             give --hosts, or {remedy}"
        )))
    };
    let [part] = &launch.parts[..] else {
        return refuse("-host for each program".into());
    };
    let tasks = match size > nodes {
        true => format!("--ntasks={size}"),
        false => "--ntasks-per-node=1".into(),
    };
    let words = std::iter::once(&part.program).chain(&part.args);
    let command = shlex::bytes::try_join(words.map(|word| word.as_bytes())).unwrap_or_default();
    let command = String::from_utf8_lossy(&command);
    refuse(format!("run: srun --mpi=pmi2 {tasks} {command}"))
}

/// What every rank gets on top of its host's own environment. Later entries win.
fn variables(launch: &Launch) -> Result<Vec<(OsString, OsString)>> {
    let always_passed = |name: &[u8]| {
        name.starts_with(b"FARSIDE_") || name.starts_with(b"FI_") || name == b"LD_LIBRARY_PATH"
    };
    let mut variables: Vec<_> = env::vars_os().collect();
    variables.retain(|(name, _)| always_passed(name.as_bytes()));
    variables.push(("FARSIDE_BIND".into(), launch.bind.to_string().into()));
    for variable in &launch.variables {
        variables.push(resolve(variable)?);
    }
    Ok(variables)
}

fn resolve((name, value): &Variable) -> Result<(OsString, OsString)> {
    match value.clone().or_else(|| env::var_os(name)) {
        _ if name.is_empty() => Err(Error::Setting("a variable needs a name".into())),
        Some(value) => Ok((name.clone(), value)),
        None => Err(Error::Setting(format!(
            "the variable {} is not set, so cannot be passed on",
            name.display()
        ))),
    }
}

/// The ranks themselves refuse a bad value.
fn duration_in(variables: &[(OsString, OsString)], wanted: &str) -> Option<Duration> {
    let (_, value) = variables.iter().rfind(|(name, _)| name == wanted)?;
    let duration = humantime::parse_duration(value.to_str()?.trim()).ok();
    duration.filter(|duration| !duration.is_zero())
}

pub(super) fn find_on_path(program: &OsStr) -> Option<OsString> {
    if program.as_bytes().contains(&b'/') {
        return None;
    }
    let is_program = |it: std::fs::Metadata| it.is_file() && it.permissions().mode() & 0o111 != 0;
    env::split_paths(&env::var_os("PATH")?)
        .map(|directory| directory.join(program))
        .find(|path| path.is_absolute() && path.metadata().is_ok_and(is_program))
        .map(Into::into)
}
