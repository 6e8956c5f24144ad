//! The report, for a terminal.

use farside::network::{Choice, Host, Interface, InterfaceKind, Report};
use harness::table::{Column, Table, printable};
use harness::units::counted;

use crate::differences;

pub fn render(report: &Report) -> String {
    let mut paragraphs = match &report.hosts[..] {
        [host] => one_host(host),
        hosts => several_hosts(hosts, report.choice.as_ref().ok()),
    };
    let title = match report.across_hosts {
        Some(_) => "A job on this host",
        None => "A job on these hosts",
    };
    paragraphs.push(verdict(title, &report.choice, &report.hosts));
    if let (Ok(_), Some(choice)) = (&report.choice, &report.across_hosts) {
        paragraphs.push(verdict(
            "A job across hosts like this one",
            choice,
            &report.hosts,
        ));
    }
    paragraphs.join("\n\n")
}

fn one_host(host: &Host) -> Vec<String> {
    let survey = &host.survey;
    let library = match (&survey.libfabric, &survey.file) {
        (Some(release), Some(file)) => format!("{release} ({file})"),
        (release, _) => release.clone().unwrap_or("missing".into()),
    };
    let mut paragraphs = vec![lines([
        format!("host       {}", host.name),
        format!("libfabric  {library}"),
        format!("providers  {}", providers(host)),
        format!("ulimit -l  {}", differences::locked_memory(host)),
    ])];
    if !survey.interfaces.is_empty() {
        let row = |interface: &Interface| {
            let offered = survey.providers();
            let mut usable = offered.clone();
            usable.retain(|name| interface.providers.iter().any(|provider| provider == name));
            let usable = if usable == offered {
                "all".into()
            } else {
                usable.join(", ")
            };
            [describe(interface), vec![usable]].concat()
        };
        let rows = survey.interfaces.iter().map(row);
        paragraphs.push(table(
            &["interface", "address", "kind", "link", "MTU", "providers"],
            rows,
        ));
    }
    paragraphs
}

fn several_hosts(hosts: &[Host], choice: Option<&Choice>) -> Vec<String> {
    let overview = hosts.iter().map(|host| {
        let chosen =
            choice.map(|choice| distinct(host.ranks.iter().map(|&rank| &choice.interfaces[rank])));
        vec![
            host.name.clone(),
            host.ranks.len().to_string(),
            host.survey.libfabric.clone().unwrap_or("missing".into()),
            chosen.map_or("-".into(), |chosen| chosen.join(", ")),
            differences::locked_memory(host),
            providers(host),
        ]
    });
    let outward = hosts.iter().flat_map(|host| {
        let interfaces = host.survey.interfaces.iter();
        interfaces
            .filter(|interface| interface.kind < InterfaceKind::LinkLocal)
            .map(|interface| [vec![host.name.clone()], describe(interface)].concat())
    });
    let differences = differences::between(hosts);
    let heading = match differences.len() {
        0 => "The hosts have the same libfabric, providers, interfaces, link speeds and MTUs.",
        _ => "The hosts differ:",
    };
    let differences = differences.iter().map(|sentence| format!("  {sentence}"));
    vec![
        table(
            &[
                "host",
                "ranks",
                "libfabric",
                "would use",
                "ulimit -l",
                "providers",
            ],
            overview,
        ),
        table(
            &["host", "interface", "address", "kind", "link", "MTU"],
            outward,
        ),
        lines([heading.to_owned()].into_iter().chain(differences)),
    ]
}

fn verdict(title: &str, choice: &farside::Result<Choice>, hosts: &[Host]) -> String {
    let choice = match choice {
        Ok(choice) => choice,
        Err(error) => {
            return lines([
                format!("{title} cannot use the network:"),
                format!("  {error}"),
            ]);
        }
    };
    let interfaces = match &distinct(choice.interfaces.iter())[..] {
        [only] => only.clone(),
        _ => distinct(choice.interfaces.iter().map(|interface| &interface.name)).join(", "),
    };
    let facts = [
        format!("{title} would use"),
        format!(
            "  provider   {}: {}",
            choice.provider, choice.provider_reason
        ),
        format!("  interface  {interfaces}: {}", choice.interface_reason),
    ];
    let notices = choice
        .notices
        .iter()
        .map(|notice| format!("  notice     {notice}"));
    lines(
        facts
            .into_iter()
            .chain(pinning(choice, hosts))
            .chain(notices),
    )
}

/// What a rank would pin on an adapter, and the hosts that would not let it.
fn pinning(choice: &Choice, hosts: &[Host]) -> Vec<String> {
    let pinned = choice.pinned_per_lane * choice.lanes as u64;
    if pinned == 0 {
        return Vec::new();
    }
    let mut lines = vec![format!(
        "  pins       about {} MiB a rank for {}, and a rank's segments once for each lane",
        pinned.div_ceil(1 << 20),
        counted(choice.lanes, "lane")
    )];
    let is_short = |host: &&Host| {
        host.survey
            .locked_memory_limit
            .is_some_and(|it| it < pinned)
    };
    let short: Vec<_> = hosts
        .iter()
        .filter(is_short)
        .map(|host| &*host.name)
        .collect();
    if !short.is_empty() {
        let short = differences::few(&short);
        lines.push(format!(
            "  warning    `ulimit -l` is less than that on {short}; make it unlimited"
        ));
    }
    lines
}

fn providers(host: &Host) -> String {
    match &host.survey.providers()[..] {
        [] => "none".into(),
        names => names.join(", "),
    }
}

fn describe(interface: &Interface) -> Vec<String> {
    vec![
        match &interface.adapter {
            Some(adapter) => format!("{} ({adapter})", interface.name),
            None => interface.name.clone(),
        },
        match (interface.address, interface.prefix) {
            (Some(address), Some(prefix)) => format!("{address}/{prefix}"),
            (Some(address), None) => address.to_string(),
            (None, _) => "-".into(),
        },
        interface.kind.to_string(),
        differences::link(interface),
        interface.mtu.map_or("-".into(), |mtu| mtu.to_string()),
    ]
}

fn distinct(items: impl Iterator<Item = impl ToString>) -> Vec<String> {
    let set: std::collections::BTreeSet<_> = items.map(|item| item.to_string()).collect();
    set.into_iter().collect()
}

fn table(titles: &[&str], rows: impl Iterator<Item = Vec<String>>) -> String {
    let columns = titles.iter().map(|title| Column::left(title, 0));
    Table::new(columns).render(&rows.collect::<Vec<_>>())
}

fn lines(lines: impl IntoIterator<Item = String>) -> String {
    let lines: Vec<_> = lines.into_iter().map(|line| printable(&line)).collect();
    lines.join("\n")
}
