//! The command line that starts an application's ranks on its nodes.

use std::{
    collections::{BTreeMap, HashSet},
    env,
    fs::File,
    io::Read,
    iter,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Error, Result, anyhow, ensure};
use rustix::fs::{Access, access};

use crate::{
    app::Invocation,
    input::profile::{Launcher, Profile},
    process::dying_with_us,
};

/// An executable names its libraries near its start.
const HEAD_BYTES: u64 = 1 << 20;
/// Linux limits one argument, such as a list of hosts, to this.
const MAX_WORD_BYTES: usize = 128 << 10;

/// Where one application runs.
pub struct Placement<'a> {
    pub hosts: &'a [String],
    pub ppn: usize,
    /// Whether some host serves two applications of the mix.
    pub is_oversubscribed: bool,
}

pub struct CommandLine {
    pub words: Vec<String>,
    /// How many of the words are the launcher's.
    launcher_words: usize,
    env: BTreeMap<String, String>,
}

impl CommandLine {
    pub fn new(profile: &Profile, invocation: &Invocation, placement: &Placement) -> Result<Self> {
        let mut env = profile.env.clone();
        env.extend(invocation.env.clone());
        let program = &invocation.words[0];
        let find = |program: &str| find_program(program, &env);
        // Other hosts may have programs that this one lacks.
        if let (Some(fault), Launcher::Local) = (fault_of(program, &env), profile.launcher) {
            return Err(fault);
        }

        // The program may follow another word, such as `numactl` or a script that picks a NIC.
        let mut files = invocation.words.iter().filter_map(|word| find(word));
        let mut is_mpi = || invocation.mpi.unwrap_or_else(|| files.any(links_mpi));
        let site = [&profile.flags.0[..], &profile.pinning.0].concat();
        let mut words = match profile.launcher {
            Launcher::Slurm => srun(placement, invocation.is_builtin, site),
            Launcher::Mpirun => mpirun(profile, placement, &env, site),
            _ if is_mpi() => mpirun(profile, placement, &env, Vec::new()),
            _ => {
                // Otherwise a `:` among the program's arguments could start another program.
                let guard = invocation.words.iter().any(|word| word == ":");
                let flags = site.into_iter().chain(guard.then(|| "--".into()));
                fabric_run(profile, placement, &env, flags.collect())?
            }
        };
        let launcher_words = words.len();
        words.extend_from_slice(&invocation.words);
        ensure!(
            words
                .iter()
                .all(|word| word.len() < MAX_WORD_BYTES && !word.contains('\0')),
            "a word of its command is over 128 KiB, or holds a NUL"
        );
        Ok(Self {
            words,
            launcher_words,
            env,
        })
    }

    /// Why it cannot be started from this host, if so.
    pub fn absent_launcher(&self) -> Option<Error> {
        let (launcher, program) = (&self.words[0], &self.words[self.launcher_words]);
        let is_absent = find_program(launcher, &self.env).is_none();
        is_absent.then(|| anyhow!("{program} is started by {launcher}, which is not on PATH"))
    }

    /// What the ranks would lack if their hosts were like this one. The real program may follow a
    /// word such as `numactl`. Further on, a path may be for output, and only needs its folder.
    pub fn absent_files(&self) -> Vec<Error> {
        let words = &self.words[self.launcher_words..];
        let is_lost = |&(at, word): &(usize, &String)| {
            let is_path = word.starts_with('/') || word.starts_with("./");
            let plain = |letter: char| letter.is_alphanumeric() || "/._-+".contains(letter);
            let needed = Path::new(word).ancestors().nth(usize::from(at > 1));
            is_path && word.chars().all(plain) && needed.is_some_and(|path| !path.exists())
        };
        let lost = words.iter().enumerate().skip(1).filter(is_lost);
        let lost = lost.map(|(_, word)| anyhow!("there is no file {word}"));
        let faults = fault_of(&words[0], &self.env).into_iter().chain(lost);
        faults.map(|it| anyhow!("{it} on this host")).collect()
    }

    pub fn command(&self) -> Result<Command> {
        let mut command = dying_with_us(&self.words[0])?;
        command.args(&self.words[1..]).envs(&self.env);
        Ok(command)
    }

    /// As it would be typed.
    pub fn text(&self) -> String {
        let plain = |letter: char| letter.is_ascii_alphanumeric() || "-_=,:./+@%".contains(letter);
        let quoted =
            self.words
                .iter()
                .map(|word| match word.chars().all(plain) && !word.is_empty() {
                    true => word.into(),
                    false => shlex::try_quote(word).unwrap_or_default(),
                });
        quoted.collect::<Vec<_>>().join(" ")
    }
}

/// Another of Farside's commands, which are installed side by side.
pub fn sibling(name: &str) -> Result<String> {
    let path = env::current_exe()?.with_file_name(name);
    ensure!(
        path.is_file(),
        "{} is missing; build or install all of Farside",
        path.display()
    );
    let path = path.into_os_string().into_string().ok();
    path.context("Farside is installed at a path that is not UTF-8")
}

/// Why this host cannot run the program, if so.
fn fault_of(program: &str, env: &BTreeMap<String, String>) -> Option<Error> {
    let Some(file) = find_program(program, env) else {
        return Some(anyhow!("there is no program {program}"));
    };
    // On PATH, a later file of that name may be the one that runs.
    let is_barred = program.contains('/') && access(&file, Access::EXEC_OK).is_err();
    is_barred.then(|| anyhow!("{program} is not executable"))
}

fn find_program(program: &str, env: &BTreeMap<String, String>) -> Option<PathBuf> {
    if program.contains('/') {
        return Some(PathBuf::from(program)).filter(|file| file.is_file());
    }
    let path = env.get("PATH").cloned().or_else(|| env::var("PATH").ok())?;
    let mut files = env::split_paths(&path).map(|directory| directory.join(program));
    files.find(|file| file.is_file())
}

/// Without its own launcher, each rank of an Open MPI program would quietly be a job of one.
fn links_mpi(file: PathBuf) -> bool {
    let mut head = Vec::new();
    let read = File::open(file).and_then(|file| file.take(HEAD_BYTES).read_to_end(&mut head));
    read.is_ok() && head.starts_with(b"\x7fELF") && head.windows(7).any(|it| it == b"\0libmpi")
}

impl Placement<'_> {
    fn ranks(&self) -> usize {
        self.hosts.len() * self.ppn
    }

    /// Each rank's host, the one spelling that all launchers read alike.
    fn host_of_each_rank(&self) -> String {
        let each = |host| iter::repeat_n(host, self.ppn);
        let hosts: Vec<_> = self
            .hosts
            .iter()
            .map(String::as_str)
            .flat_map(each)
            .collect();
        hosts.join(",")
    }
}

fn fabric_run(
    profile: &Profile,
    placement: &Placement,
    env: &BTreeMap<String, String>,
    site: Vec<String>,
) -> Result<Vec<String>> {
    let slots = placement.hosts.iter().map(|host| match placement.ppn {
        1 => host.clone(),
        ppn if host.contains(':') => format!("[{host}]:{ppn}"),
        ppn => format!("{host}:{ppn}"),
    });
    let hosts = slots.collect::<Vec<_>>().join(",");
    let mut words = vec![sibling("fabric-run")?, format!("--hosts={hosts}")];
    words.extend(
        profile
            .launch_with
            .iter()
            .map(|template| format!("--launch-with={template}")),
    );
    // Each launcher would bind its ranks to the same cores.
    let is_bound =
        env.contains_key("FARSIDE_BIND") || site.iter().any(|word| word.starts_with("--bind"));
    if placement.is_oversubscribed && !is_bound {
        words.push("--bind=none".into());
    }
    words.extend(env.keys().flat_map(|name| ["-x".into(), name.clone()]));
    words.extend(site);
    Ok(words)
}

fn srun(placement: &Placement, is_builtin: bool, site: Vec<String>) -> Vec<String> {
    let Placement { hosts, ppn, .. } = placement;
    let mut words = vec!["srun".into(), format!("--ntasks={}", placement.ranks())];
    let distinct = hosts.iter().collect::<HashSet<_>>().len();
    words.push(format!("--nodes={distinct}"));
    if distinct == hosts.len() {
        words.push(format!("--ntasks-per-node={ppn}"));
        words.push(format!("--nodelist={}", hosts.join(",")));
    } else {
        words.push("--distribution=arbitrary".into());
        words.push(format!("--nodelist={}", placement.host_of_each_rank()));
    }
    words.push("--kill-on-bad-exit=1".into());
    words.extend(placement.is_oversubscribed.then(|| "--overlap".into()));
    // The site's flags come later, and so can ask for PMIx instead.
    words.extend(is_builtin.then(|| "--mpi=pmi2".into()));
    words.extend(site);
    words
}

fn mpirun(
    profile: &Profile,
    placement: &Placement,
    env: &BTreeMap<String, String>,
    site: Vec<String>,
) -> Vec<String> {
    let mut words = profile
        .mpirun
        .clone()
        .map_or(vec!["mpirun".into()], |words| words.0);
    words.extend(site);
    words.push(profile.mpirun_hosts_flag.clone().unwrap_or("--host".into()));
    words.extend([
        placement.host_of_each_rank(),
        "-np".into(),
        placement.ranks().to_string(),
    ]);
    // Each mpirun has its own flag for variables, and `env` serves them all.
    let inherited = env::vars_os()
        .filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
    let ours =
        inherited.filter(|(name, _)| name.starts_with("FARSIDE_") || name.starts_with("FI_"));
    let variables: BTreeMap<_, _> = ours.chain(env.clone()).collect();
    words.extend((!variables.is_empty()).then(|| "env".into()));
    words.extend(
        variables
            .iter()
            .map(|(name, value)| format!("{name}={value}")),
    );
    words
}
