//! Starts the process of one rank.

use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use farside_common::variables::{HOST_VARIABLE, NOTICES_VARIABLE, PROVIDER_DEFAULTS};

use super::RANKS_VARIABLE;
use super::bind::{self, MACHINE_CORES_VARIABLE};
use super::capture::OutputPipe;
use super::notice_socket::NoticeSocket;
use super::protocol::{HostPlan, InputMode, OutputStream, Program, RankSpec};
use crate::os::{process, terminal};

/// A rank that has not been reaped.
pub(super) struct RankProcess {
    pub(super) child: Child,
    pub(super) pmi: Arc<UnixStream>,
    pub(super) notices: NoticeSocket,
    pub(super) ended: Arc<AtomicBool>,
    /// Until the thread that captures them takes them.
    pub(super) outputs: Vec<OutputPipe>,
}

/// `cores` are the machine's allowed cores, sorted by socket and physical core.
pub(super) fn start(plan: &HostPlan, spec: RankSpec, cores: &[usize]) -> io::Result<RankProcess> {
    let (pmi, their_pmi) = UnixStream::pair()?;
    let (notices, their_notices) = NoticeSocket::pair(spec.rank)?;
    let sockets = [their_pmi.as_raw_fd(), their_notices.as_raw_fd()];
    let mut core_list = cores.to_vec();
    core_list.sort_unstable();
    let core_list: Vec<_> = core_list.iter().map(usize::to_string).collect();

    let mut command = command(plan, &plan.programs[spec.program]);
    command
        .env("PMI_FD", sockets[0].to_string())
        .env("PMI_RANK", spec.rank.to_string())
        .env("PMI_SIZE", plan.size.to_string())
        .env(NOTICES_VARIABLE, sockets[1].to_string())
        .env(MACHINE_CORES_VARIABLE, core_list.join(","))
        .stdin(match (spec.rank, plan.input) {
            (0, InputMode::Inherited) => Stdio::inherit(),
            (0, InputMode::Forwarded) | (_, InputMode::Piped) => Stdio::piped(),
            _ => Stdio::null(),
        })
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());

    let mut outputs = Vec::new();
    // One terminal serves both streams, which keeps a table in order with a progress bar.
    if let Some(wanted) = plan.terminal.filter(|_| spec.rank == 0)
        && let Ok((reader, writer)) = terminal::open(wanted.size)
    {
        let mut stream = OutputStream::Err;
        if wanted.stdout {
            command.stdout(writer.try_clone()?);
            stream = OutputStream::Out;
        }
        if wanted.stderr {
            command.stderr(writer);
        }
        outputs.push(OutputPipe::new(reader, stream, true));
    }

    let share = |count| bind::share(cores, spec.index_on_machine, count);
    let share = plan.sharing_cores.map(share);
    let mut child = process::spawn_rank(command, share.unwrap_or_default(), sockets)?;

    let (stdout, stderr) = (child.stdout.take(), child.stderr.take());
    outputs.extend(stdout.map(|fd| OutputPipe::new(fd, OutputStream::Out, false)));
    outputs.extend(stderr.map(|fd| OutputPipe::new(fd, OutputStream::Err, false)));
    Ok(RankProcess {
        child,
        pmi: Arc::new(pmi),
        notices,
        ended: Arc::default(),
        outputs,
    })
}

fn command(plan: &HostPlan, program: &Program) -> Command {
    let found = program.path.as_ref().filter(|it| Path::new(it).is_file());
    let mut command = Command::new(found.unwrap_or(&program.name));
    command.arg0(&program.name).args(&program.args);
    if let Some(directory) = &program.directory {
        command.current_dir(directory).env("PWD", directory);
    }
    let defaults = PROVIDER_DEFAULTS.into_iter();
    command
        .envs(defaults.filter(|(name, _)| std::env::var_os(name).is_none()))
        .envs(plan.variables.iter().chain(&program.variables).cloned())
        .env_remove(RANKS_VARIABLE);
    match &plan.host_name {
        Some(name) => command.env(HOST_VARIABLE, name),
        None => command.env_remove(HOST_VARIABLE),
    };
    command
}
