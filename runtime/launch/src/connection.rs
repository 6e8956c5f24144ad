//! The launcher's connection to one host.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::process::{Child, ChildStdin, ChildStdout, Command, Stdio};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};

use farside_common::{Error, Result, error};

use super::agent::AGENT_FLAG;
use super::host::{self, HostEvent};
use super::protocol::{self, GREETING, HEARTBEAT_PERIOD, HostOrder, HostReport, VERSION};
use super::start_thread;
use crate::os::process;

/// How long a closing connection's last error message may take to arrive.
const LAST_ERROR_WAIT: Duration = Duration::from_millis(300);
/// How much a login script may print before the agent speaks.
const MAX_BANNER: u64 = 1 << 20;

/// The next report from a host, or why there will be no more.
pub(super) type Received = Result<HostReport, String>;

/// The command that reaches a host, such as `ssh {host}`.
pub(super) struct Template(Vec<String>);

impl Template {
    pub(super) fn parse(text: &str) -> Result<Self> {
        let flaw = match shlex::split(text) {
            Some(words) if words.iter().any(|it| it.contains("{host}")) => return Ok(Self(words)),
            Some(_) => "does not contain {host}",
            None => "has an unclosed quote",
        };
        let why = format!("the launch command `{text}` {flaw}");
        Err(Error::Setting(why))
    }

    /// ssh hands its arguments to a remote shell and `ip netns exec` does not. The one word `sh`
    /// means the same to both, and the agent's path follows on standard input.
    fn command(&self, host: &str) -> Command {
        let mut words = self.0.iter().map(|word| word.replace("{host}", host));
        let mut command = Command::new(words.next().unwrap_or_default());
        command.args(words).arg("sh");
        command
    }
}

pub(super) struct HostConnection {
    /// To the thread that runs this host's ranks, or the one that writes to another's agent.
    events: Sender<HostEvent>,
    /// ssh or the like, for another host.
    process: Option<Child>,
}

impl HostConnection {
    pub(super) fn local(deliver: impl Fn(Received) + Send + Sync + 'static) -> Result<Self> {
        let (events, inbox) = mpsc::channel();
        let own_events = events.clone();
        let report = Arc::new(move |report| deliver(Ok(report)));
        start_thread("host", move || host::serve(&inbox, own_events, report))?;
        Ok(Self {
            events,
            process: None,
        })
    }

    pub(super) fn remote(
        template: &Template,
        host: &str,
        deliver: impl Fn(Received) + Send + 'static,
    ) -> Result<Self> {
        let agent = std::env::current_exe().map_err(error::system("find this program's file"))?;
        let agent = shlex::bytes::try_quote(agent.as_os_str().as_bytes())
            .map_err(error::system("quote this program's path"))?;
        let first_line = [b"exec ", &*agent, b" ", AGENT_FLAG.as_bytes(), b"\n"].concat();

        let mut command = template.command(host);
        let program = command.get_program().display().to_string();
        command.stdin(Stdio::piped()).stdout(Stdio::piped());
        command.stderr(Stdio::piped());
        let mut process = process::spawn_remote_shell(command).map_err(|cause| {
            Error::Launch(format!("cannot run {program} to reach {host}: {cause}"))
        })?;
        let input = process.stdin.take().expect("it was piped");
        let output = process.stdout.take().expect("it was piped");
        let errors = process.stderr.take().expect("it was piped");
        let (events, outbox) = mpsc::channel();
        let process = Some(process);
        let connection = Self { events, process };

        let (greeted, greeting) = mpsc::channel();
        let (errors_end, errors_ended) = mpsc::channel();
        let host = host.to_owned();
        let write = move || drop(write_orders(input, &first_line, &greeting, &outbox));
        start_thread("orders", write)?;
        start_thread("link-errors", move || {
            let mut last = String::new();
            for line in BufReader::new(errors).split(b'\n').map_while(Result::ok) {
                let line = String::from_utf8_lossy(&line).trim_end().to_owned();
                let _ = io::stderr().write_all(format!("{host}: {line}\n").as_bytes());
                last = format!(" ({line:.200})");
            }
            let _ = errors_end.send(last);
        })?;
        start_thread("reports", move || {
            let why = read_reports(output, &greeted, &deliver).err();
            let last = errors_ended
                .recv_timeout(LAST_ERROR_WAIT)
                .unwrap_or_default();
            deliver(Err(
                why.unwrap_or_else(|| format!("{program} has ended{last}"))
            ));
        })?;
        Ok(connection)
    }

    pub(super) fn is_remote(&self) -> bool {
        self.process.is_some()
    }

    pub(super) fn send(&self, order: HostOrder) {
        let _ = self.events.send(HostEvent::Order(order));
    }

    /// Tells the host to end whatever it still runs, and to take no more orders. Does not wait.
    pub(super) fn disconnect(&self) {
        let _ = self.events.send(HostEvent::Abandoned);
    }

    /// Disconnects, and gives ssh until `deadline` to end by itself.
    pub(super) fn end_by(&mut self, deadline: Instant) {
        self.disconnect();
        if let Some(mut process) = self.process.take() {
            while matches!(process.try_wait(), Ok(None)) && Instant::now() < deadline {
                std::thread::sleep(Duration::from_millis(2));
            }
            let _ = process.kill();
            let _ = process.wait();
        }
    }
}

impl Drop for HostConnection {
    fn drop(&mut self) {
        self.end_by(Instant::now());
    }
}

fn write_orders(
    mut input: ChildStdin,
    first_line: &[u8],
    greeting: &Receiver<()>,
    outbox: &Receiver<HostEvent>,
) -> io::Result<()> {
    input.write_all(first_line)?;
    // The shell may read ahead, so nothing more is sent until the agent has replaced it.
    greeting.recv().map_err(io::Error::other)?;
    loop {
        let order = match outbox.recv_timeout(HEARTBEAT_PERIOD) {
            Ok(HostEvent::Order(order)) => order,
            Err(RecvTimeoutError::Timeout) => HostOrder::Heartbeat,
            Ok(_) | Err(RecvTimeoutError::Disconnected) => return Ok(()),
        };
        protocol::write_frame(&mut input, &order)?;
    }
}

/// Returns `Ok` if the connection closed before the agent spoke, and otherwise what went wrong.
fn read_reports(
    output: ChildStdout,
    greeted: &Sender<()>,
    deliver: &impl Fn(Received),
) -> Result<(), String> {
    let mut output = BufReader::new(output);
    let banner = output.by_ref().take(MAX_BANNER).split(b'\n');
    let version = banner.map_while(io::Result::ok).find_map(|line| {
        let version = line.strip_prefix(GREETING.as_bytes())?;
        Some(String::from_utf8_lossy(version).into_owned())
    });
    match version.as_deref() {
        None => return Ok(()),
        Some(VERSION) => {}
        Some(other) if other.ends_with('\r') => {
            return Err("the launch command must not allocate a terminal".into());
        }
        Some(other) => {
            return Err(format!(
                "it has Farside {other:.40}, and this host {VERSION}"
            ));
        }
    }
    let _ = greeted.send(());
    loop {
        match protocol::read_frame(&mut output) {
            Ok(report) => deliver(Ok(report)),
            Err(cause) if cause.kind() == io::ErrorKind::UnexpectedEof => {
                return Err("the connection to its agent closed".into());
            }
            Err(cause) => return Err(format!("its agent cannot be understood: {cause}")),
        }
    }
}
