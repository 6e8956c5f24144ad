//! The flags of every command that starts ranks.

use std::{env, ffi::OsString, path::PathBuf, str::FromStr, time::Duration};

use anyhow::Result;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use farside::{
    Error, WaitMode,
    launch::{Bind, Hosts, Launch},
};

use crate::units::parse_duration;

/// Where the ranks run, and the runtime's settings for them.
#[derive(Clone, Debug, Default, clap::Args)]
#[command(next_help_heading = "Ranks and network")]
pub struct LaunchFlags {
    /// How many ranks [with a host list: one for each host or slot]
    #[arg(short = 'n', long, visible_alias = "np", value_name = "N", value_parser = parse_count)]
    pub ranks: Option<usize>,
    /// Where to run, such as a,b:4,node[01-16]
    #[arg(
        short = 'H',
        long,
        visible_alias = "host",
        value_name = "LIST",
        conflicts_with = "hostfile"
    )]
    pub hosts: Option<String>,
    /// A file with a host a line: host, host:4, host slots=4 or node[01-16]
    #[arg(long, visible_alias = "machinefile", value_name = "FILE")]
    pub hostfile: Option<PathBuf>,
    /// How to reach a host [default: ssh {host}]
    #[arg(long, value_name = "TEMPLATE")]
    pub launch_with: Option<String>,
    /// Pass a variable to other hosts, beyond FARSIDE_*, FI_* and LD_LIBRARY_PATH; or set one
    #[arg(short = 'x', value_name = "VAR[=VALUE]")]
    pub variables: Vec<String>,
    /// Give each rank its own cores, pin its threads too, or neither [default: rank]
    #[arg(long, value_name = "HOW", ignore_case = true,
          value_parser = one_of::<Bind>(["rank", "thread", "none"]))]
    pub bind: Option<Bind>,
    /// The libfabric provider [default: the best one present]
    #[arg(long, value_name = "NAME")]
    pub provider: Option<String>,
    /// An interface or subnet, or a list of them to deal to a host's ranks
    #[arg(long, value_name = "NAME")]
    pub iface: Option<String>,
    /// How threads wait [default: adaptive]
    #[arg(long, value_name = "HOW", ignore_case = true,
          value_parser = one_of::<WaitMode>(["adaptive", "spin", "sleep"]))]
    pub wait: Option<WaitMode>,
    /// Endpoints for each rank, 1 to 64 [default: one for each of its cores, up to 8]
    #[arg(long, value_name = "N", value_parser = parse_count)]
    pub lanes: Option<usize>,
    /// Send each small message in a packet of its own
    #[arg(long)]
    pub no_coalesce: bool,
    /// How long a silent peer has before it counts as unreachable [default: 30s]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    pub peer_timeout: Option<Duration>,
    /// The host list, kept because a pipe such as `<(scontrol show hostnames)` reads only once.
    #[arg(skip)]
    parsed_hosts: std::sync::OnceLock<Option<Hosts>>,
}

impl LaunchFlags {
    /// The number of ranks: from `-n`, the host list, `FARSIDE_RANKS` or `default`.
    pub fn ranks(&self, default: usize) -> Result<usize> {
        let slots = self.host_list()?.map(Hosts::slots);
        match self.ranks.or(slots) {
            Some(ranks) => Ok(ranks),
            None => Ok(from_variable("FARSIDE_RANKS", parse_count)?.unwrap_or(default)),
        }
    }

    /// A launch of `program` as the flags ask. Runtime settings travel as `FARSIDE_*` variables.
    pub fn launch(&self, program: impl Into<OsString>, default_ranks: usize) -> Result<Launch> {
        self.apply(Launch::new(program).ranks(self.ranks(default_ranks)?))
    }

    /// Gives a launch all that the flags ask for but the number of ranks.
    pub fn apply(&self, mut launch: Launch) -> Result<Launch> {
        if let Some(hosts) = self.host_list()? {
            launch = launch.hosts(hosts.clone());
        }
        if let Some(template) = &self.launch_with {
            launch = launch.launch_with(template);
        }
        let bind = match self.bind {
            Some(bind) => bind,
            None => from_variable("FARSIDE_BIND", str::parse)?.unwrap_or_default(),
        };
        for variable in &self.variables {
            launch = match variable.split_once('=') {
                Some((name, value)) => launch.env(name, value),
                None => launch.pass_env(variable),
            };
        }
        for (name, value) in self.settings() {
            if let Some(value) = value {
                launch = launch.env(name, value);
            }
        }
        Ok(launch.bind(bind))
    }

    /// The variables that carry the runtime's settings, with the value of each that a flag sets.
    pub fn settings(&self) -> [(&'static str, Option<String>); 6] {
        let timeout = self.peer_timeout.map(humantime::format_duration);
        [
            ("FARSIDE_PROVIDER", self.provider.clone()),
            ("FARSIDE_IFACE", self.iface.clone()),
            ("FARSIDE_WAIT", self.wait.map(|wait| wait.to_string())),
            ("FARSIDE_LANES", self.lanes.map(|lanes| lanes.to_string())),
            ("FARSIDE_COALESCE", self.no_coalesce.then(|| "0".into())),
            ("FARSIDE_PEER_TIMEOUT", timeout.map(|it| it.to_string())),
        ]
    }

    fn host_list(&self) -> Result<Option<&Hosts>> {
        if let Some(hosts) = self.parsed_hosts.get() {
            return Ok(hosts.as_ref());
        }
        let listed = self.hosts.as_deref().map(Hosts::parse);
        let hosts = listed
            .or_else(|| self.hostfile.as_ref().map(Hosts::read))
            .transpose()?;
        Ok(self.parsed_hosts.get_or_init(|| hosts).as_ref())
    }
}

/// Names the values to clap, so that help and completions list them.
fn one_of<T>(names: [&'static str; 3]) -> impl TypedValueParser<Value = T>
where
    T: FromStr<Err = Error> + Clone + Send + Sync + 'static,
{
    PossibleValuesParser::new(names).try_map(|name| name.parse::<T>())
}

fn parse_count(text: &str) -> Result<usize, String> {
    let count = text.trim().parse().ok().filter(|&count| count > 0);
    count.ok_or_else(|| format!("{text:?} is not a whole number from 1 up"))
}

fn from_variable<T, E: std::fmt::Display>(
    name: &str,
    parse: impl Fn(&str) -> Result<T, E>,
) -> Result<Option<T>, Error> {
    let text = env::var(name).ok().filter(|text| !text.is_empty());
    let value = text.map(|text| parse(&text)).transpose();
    value.map_err(|cause| Error::Setting(format!("{name}: {cause}")))
}
