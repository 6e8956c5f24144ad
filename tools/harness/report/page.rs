//! The page around the plots: what was measured, and how.

use std::collections::BTreeSet;

use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::{
    Saved,
    text::{counted, setting},
};
use crate::document::Meta;

/// The page may load nothing, and may send nothing.
const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'";

pub(super) fn page(results: &[Saved], sections: &Markup) -> Markup {
    let title = match results {
        [only] => only.label.clone(),
        _ => format!("{} compared", counted(results.len(), "result")),
    };
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="Content-Security-Policy" content=(POLICY);
                title { (title) " · Farside" }
                style { (PreEscaped(include_str!("page.css"))) }
            }
            body {
                header {
                    h1 { span { "Farside" } " " (title) }
                    @for result in results { (circumstances(result, results.len() > 1)) }
                }
                main { (sections) }
                div #tooltip role="tooltip" hidden {}
                script type="module" {
                    (PreEscaped(include_str!("page.js")))
                    (PreEscaped(include_str!("heat_map.js")))
                }
            }
        }
    }
}

fn circumstances(result: &Saved, named: bool) -> Markup {
    let meta = &result.meta;
    let interfaces: BTreeSet<_> = meta.interfaces.iter().flatten().cloned().collect();
    let facts = [
        ("hosts", Some(meta.hosts.join(", "))),
        ("interfaces", Some(Vec::from_iter(interfaces).join(", "))),
        ("version", meta.version.clone()),
        ("commit", meta.commit.clone()),
    ];
    let settings = (meta.settings.iter()).map(|(name, value)| (name.as_str(), setting(value)));
    html! {
        details.circumstances {
            summary {
                @if named { strong { (result.label) } " · " }
                (result.command) " · "
                (counted(meta.ranks, "rank")) " on " (counted(meta.hosts.len(), "host"))
                @if let Some(network) = network(meta) { " · " (network) }
                @if let Some(started) = &meta.started { " · " (started) }
            }
            dl {
                @for (name, value) in facts.into_iter().chain(settings) {
                    @if let Some(value) = value.filter(|value| !value.is_empty()) {
                        dt { (name) } dd { (value) }
                    }
                }
            }
        }
    }
}

fn network(meta: &Meta) -> Option<String> {
    let shm = if meta.shm { "on" } else { "off" };
    match (&meta.provider, &meta.libfabric) {
        (Some(provider), Some(version)) => Some(format!(
            "provider {provider}, libfabric {version}, shared memory {shm}"
        )),
        _ => meta.shm.then(|| "shared memory only".to_owned()),
    }
}
