//! System profiles: how applications are started on one cluster.

use std::{collections::BTreeMap, env, path::Path};

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use regex_lite::{Captures, Regex};
use serde::{Deserialize, Deserializer, de};

use super::{Words, file_stem, keyword, nodes::Nodes, read_toml};

#[derive(Clone, Copy, Debug, Default, Hash, PartialEq, ValueEnum)]
pub enum Launcher {
    #[default]
    Local,
    Ssh,
    Slurm,
    Mpirun,
}

#[derive(Debug, Default, Hash, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Profile {
    /// Names the system in results, and its folder.
    #[serde(default)]
    pub name: String,
    #[serde(deserialize_with = "keyword")]
    pub launcher: Launcher,
    /// For `ssh`: how to reach a host.
    pub launch_with: Option<String>,
    #[serde(default)]
    pub flags: Words,
    #[serde(default)]
    pub pinning: Words,
    /// Starts everything under `mpirun`, and MPI programs under `local` and `ssh`.
    pub mpirun: Option<Words>,
    pub mpirun_hosts_flag: Option<String>,
    #[serde(default, deserialize_with = "variables")]
    pub env: BTreeMap<String, String>,
}

impl Profile {
    /// `system` is a file or a launcher's name. Without one, the nodes decide.
    pub fn choose(system: Option<&Path>, nodes: &Nodes, launch_with: Option<&str>) -> Result<Self> {
        let fitting = if launch_with.is_some() {
            Launcher::Ssh
        } else if nodes.are_all_this_host() && !nodes.from_slurm {
            Launcher::Local
        } else if env::var_os("SLURM_JOB_ID").is_some() {
            Launcher::Slurm
        } else {
            Launcher::Ssh
        };
        let mut profile = match system {
            None => Self::plain(fitting)?,
            Some(path) => match Launcher::from_str(&path.to_string_lossy(), true) {
                Ok(launcher) if !path.is_file() => Self::plain(launcher)?,
                _ => Self::read(path)?,
            },
        };
        profile.launch_with = launch_with.map(str::to_owned).or(profile.launch_with);
        ensure!(
            profile.launch_with.is_none() || profile.launcher == Launcher::Ssh,
            "a command to launch with needs the launcher `ssh`"
        );
        ensure!(
            profile.launcher != Launcher::Local || nodes.are_all_this_host(),
            "the launcher is `local`, but the nodes include other hosts; use ssh, slurm or mpirun"
        );
        Ok(profile)
    }

    fn plain(launcher: Launcher) -> Result<Self> {
        let given = env::var("BLINK_SYSTEM").unwrap_or_default();
        let name = match given.trim() {
            "" => format!("{launcher:?}").to_lowercase(),
            name => name.to_owned(),
        };
        check_name(&name).context("BLINK_SYSTEM")?;
        Ok(Self {
            name,
            launcher,
            ..Self::default()
        })
    }

    fn read(path: &Path) -> Result<Self> {
        ensure!(
            path.extension().is_none_or(|extension| extension != "sh"),
            "{} is a shell profile; docs/mix-wrappers.md shows how it carries over to TOML",
            path.display()
        );
        let mut profile: Self = read_toml(path)?;
        if profile.name.is_empty() {
            profile.name = file_stem(path);
        }
        check_name(&profile.name).with_context(|| path.display().to_string())?;
        let has_program = profile
            .mpirun
            .as_ref()
            .is_none_or(|words| !words.0.is_empty());
        ensure!(has_program, "{}: `mpirun` is empty", path.display());
        Ok(profile)
    }
}

fn check_name(name: &str) -> Result<()> {
    ensure!(
        !name.starts_with('.') && !name.contains('/') && !name.contains(char::is_control),
        "the name {name:?} cannot name a folder"
    );
    Ok(())
}

/// Reads an `[env]` table. `${NAME}` in a value is that variable of this process.
pub fn variables<'de, D: Deserializer<'de>>(
    source: D,
) -> Result<BTreeMap<String, String>, D::Error> {
    let reference = Regex::new(r"\$\{(\w+)\}|\$([A-Za-z_]\w*)").expect("the pattern is valid");
    let look_up = |found: &Captures| {
        let name = found
            .get(1)
            .or(found.get(2))
            .map_or("", |name| name.as_str());
        env::var(name).unwrap_or_default()
    };
    let entry = |(name, value): (String, toml::Value)| {
        let is_name = name
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
        ensure!(
            is_name && !name.is_empty(),
            "{name:?} cannot name a variable"
        );
        let text = match value {
            toml::Value::String(text) => Some(reference.replace_all(&text, look_up).into_owned()),
            toml::Value::Integer(number) => Some(number.to_string()),
            _ => None,
        };
        let text = text.with_context(|| format!("put the value of {name} in quotes"))?;
        Ok((name, text))
    };
    let table = BTreeMap::<String, toml::Value>::deserialize(source)?;
    let table: Result<_> = table.into_iter().map(entry).collect();
    table.map_err(de::Error::custom)
}
