//! Checks a launch, and works out which ranks go where with what.

use std::env;
use std::ffi::{OsStr, OsString};
use std::io::{self, IsTerminal};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::time::Duration;

use super::link::Template;
use super::protocol::{Input, Plan};
use super::{Launch, MAX_RANKS, console};
use crate::os::host;
use crate::{Error, Result, bootstrap};

const DEFAULT_TEMPLATE: &str = "ssh {host}";
const DEFAULT_CONNECT_TIMEOUT: Duration = Duration::from_secs(60);
const DEFAULT_PATIENCE: Duration = Duration::from_secs(30);
/// Several heartbeats, however short the peer timeout is.
const MIN_PATIENCE: Duration = Duration::from_secs(4);
/// Past this, a mistyped count would bring the machine to its knees.
const MAX_RANKS_PER_HOST: usize = 4096;

pub(super) struct Layout {
    /// Only those that have ranks.
    pub(super) hosts: Vec<HostLayout>,
    /// For each rank, an index into `hosts`.
    pub(super) host_of: Vec<usize>,
    pub(super) template: Template,
    pub(super) connect_timeout: Duration,
    /// What all hosts' plans have in common.
    pub(super) plan: Plan,
}

pub(super) struct HostLayout {
    pub(super) name: String,
    pub(super) is_local: bool,
    pub(super) ranks: Vec<usize>,
}

impl Layout {
    pub(super) fn of(launch: &Launch) -> Result<Self> {
        let slots = launch.hosts.as_ref().map_or(&[0][..], |hosts| &hosts.slots);
        let size = launch.ranks.unwrap_or(slots.len());
        if !(1..=MAX_RANKS).contains(&size) {
            return Err(Error::Setting(format!(
                "a job has from 1 to {MAX_RANKS} ranks, not {size}"
            )));
        }
        if launch.hosts.is_none() && launch.launch_with.is_some() {
            return Err(Error::Setting(
                "a launch command needs a list of hosts".into(),
            ));
        }
        if launch.hosts.is_none() && !launch.meant_for_one_host {
            refuse_in_allocation(launch, size)?;
        }
        let host_of: Vec<usize> = slots.iter().copied().cycle().take(size).collect();
        let hosts = place(launch, &host_of)?;
        let variables = variables(launch)?;
        let input = match (&launch.test, hosts[0].is_local) {
            (Some(_), _) => Input::Nothing,
            // Ranks are not in the terminal's foreground group, so cannot read it themselves.
            (None, true) if !io::stdin().is_terminal() => Input::Inherited,
            (None, _) => Input::Forwarded,
        };
        let any_remote = hosts.iter().any(|host| !host.is_local);
        let directory = any_remote.then(env::current_dir).transpose();
        let plan = Plan {
            program: launch.program.clone(),
            program_path: any_remote.then(|| find_on_path(&launch.program)).flatten(),
            args: launch.args.clone(),
            directory: directory
                .map_err(Error::system("find the working directory"))?
                .map(Into::into),
            host_name: None,
            size,
            seats: Vec::new(),
            sharing_cores: None,
            input,
            terminal: console::terminal().filter(|_| !launch.tag_output),
            patience: peer_timeout(&variables)
                .unwrap_or(DEFAULT_PATIENCE)
                .max(MIN_PATIENCE),
            variables,
        };
        Ok(Self {
            hosts,
            host_of,
            template: Template::parse(launch.launch_with.as_deref().unwrap_or(DEFAULT_TEMPLATE))?,
            connect_timeout: bootstrap::start_timeout()?.unwrap_or(DEFAULT_CONNECT_TIMEOUT),
            plan,
        })
    }
}

/// Hosts are numbered by first appearance, so those with ranks come first.
fn place(launch: &Launch, host_of: &[usize]) -> Result<Vec<HostLayout>> {
    let here = [host::name()];
    let names = launch
        .hosts
        .as_ref()
        .map_or(&here[..], |hosts| &hosts.names);
    let own_names = ["localhost", "127.0.0.1", "::1", &here[0]];
    let mut hosts: Vec<HostLayout> = Vec::new();
    for (rank, &host) in host_of.iter().enumerate() {
        if host == hosts.len() {
            let is_here = own_names
                .iter()
                .any(|own| own.eq_ignore_ascii_case(&names[host]));
            hosts.push(HostLayout {
                name: names[host].clone(),
                is_local: is_here && launch.launch_with.is_none(),
                ranks: Vec::new(),
            });
        }
        hosts[host].ranks.push(rank);
    }
    match hosts
        .iter()
        .find(|host| host.ranks.len() > MAX_RANKS_PER_HOST)
    {
        Some(host) => Err(Error::Setting(format!(
            "{} ranks on {} are over the limit of {MAX_RANKS_PER_HOST} for one host",
            host.ranks.len(),
            host.name
        ))),
        None => Ok(hosts),
    }
}

/// Running on one node of several would measure the wrong thing without a word.
fn refuse_in_allocation(launch: &Launch, size: usize) -> Result<()> {
    let nodes = ["SLURM_JOB_NUM_NODES", "SLURM_NNODES"]
        .iter()
        .find_map(|name| env::var(name).ok()?.parse::<usize>().ok());
    let Some(nodes) = nodes.filter(|&nodes| nodes > 1) else {
        return Ok(());
    };
    let tasks = match size > nodes {
        true => format!("--ntasks={size}"),
        false => "--ntasks-per-node=1".into(),
    };
    let words = std::iter::once(&launch.program).chain(&launch.args);
    let command = shlex::bytes::try_join(words.map(|word| word.as_bytes())).unwrap_or_default();
    Err(Error::Setting(format!(
        "this Slurm allocation has {nodes} nodes, and all ranks would start on this one; \
         give --hosts, or run: srun --mpi=pmi2 {tasks} {}",
        String::from_utf8_lossy(&command)
    )))
}

/// What every rank gets on top of its host's own environment. Later entries win.
fn variables(launch: &Launch) -> Result<Vec<(OsString, OsString)>> {
    let always_passed = |name: &[u8]| {
        name.starts_with(b"FARSIDE_") || name.starts_with(b"FI_") || name == b"LD_LIBRARY_PATH"
    };
    let mut variables: Vec<_> = env::vars_os()
        .filter(|(name, _)| always_passed(name.as_bytes()))
        .collect();
    for name in &launch.passed {
        let value = env::var_os(name).ok_or_else(|| {
            Error::Setting(format!(
                "the variable {} is not set, so cannot be passed on",
                name.display()
            ))
        })?;
        variables.push((name.clone(), value));
    }
    variables.push(("FARSIDE_BIND".into(), launch.bind.to_string().into()));
    variables.extend(launch.variables.iter().cloned());
    Ok(variables)
}

/// The ranks themselves refuse a bad value.
fn peer_timeout(variables: &[(OsString, OsString)]) -> Option<Duration> {
    let (_, value) = variables
        .iter()
        .rfind(|(name, _)| name == "FARSIDE_PEER_TIMEOUT")?;
    humantime::parse_duration(value.to_str()?.trim()).ok()
}

fn find_on_path(program: &OsStr) -> Option<OsString> {
    if program.as_bytes().contains(&b'/') {
        return None;
    }
    let is_program = |it: std::fs::Metadata| it.is_file() && it.permissions().mode() & 0o111 != 0;
    env::split_paths(&env::var_os("PATH")?)
        .map(|directory| directory.join(program))
        .find(|path| path.is_absolute() && path.metadata().is_ok_and(is_program))
        .map(Into::into)
}
