//! The runtime's settings: defaults, then `FARSIDE_*` variables, then the builder.

use std::fmt;
use std::ops::RangeInclusive;
use std::str::FromStr;
use std::time::Duration;

use serde::Serialize;

use super::selector::Selector;
use crate::{Error, Result};

pub(crate) const MAX_LANES: usize = 64;
const CREDITS: RangeInclusive<usize> = 1..=1024;
const DEFAULT_CREDITS: usize = 32;
const DEFAULT_PEER_TIMEOUT: Duration = Duration::from_secs(30);
const DEFAULT_STALL_WARNING: Duration = Duration::from_secs(5 * 60);
const LONGEST_PEER_TIMEOUT: Duration = Duration::from_secs(365 * 24 * 3600);

/// What a thread does while it waits for the network.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum WaitMode {
    /// Poll for a moment, then sleep.
    #[default]
    Adaptive,
    /// Poll without ever sleeping.
    Spin,
    /// Sleep as soon as there is nothing to do.
    Sleep,
}

impl fmt::Display for WaitMode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl FromStr for WaitMode {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        [Self::Adaptive, Self::Spin, Self::Sleep]
            .into_iter()
            .find(|mode| mode.to_string().eq_ignore_ascii_case(text.trim()))
            .ok_or_else(|| Error::Setting("the wait mode is adaptive, spin or sleep".into()))
    }
}

/// What the program asked for through the builder.
#[derive(Clone, Default)]
pub(crate) struct Overrides {
    pub provider: Option<String>,
    pub iface: Option<String>,
    pub shm: Option<bool>,
    pub wait: Option<WaitMode>,
    pub lanes: Option<usize>,
    pub coalesce: Option<bool>,
    pub peer_timeout: Option<Duration>,
    pub credits: Option<usize>,
    pub fallback: Option<bool>,
    pub allow_offline: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Settings {
    pub provider: Option<String>,
    /// Given to a host's ranks round-robin. Empty leaves the choice to us.
    pub interfaces: Vec<Selector>,
    pub shm: bool,
    pub wait: WaitMode,
    pub lanes: Option<usize>,
    pub coalesce: bool,
    pub peer_timeout: Duration,
    pub credits: Option<usize>,
    pub fallback: bool,
    pub allow_offline: bool,
    pub strict: bool,
    /// 0 for none.
    pub stall_warning: Duration,
}

impl Settings {
    /// Without coalescing a packet is one record, and a ring takes those far faster than credits return.
    /// An adapter has only its receive buffers, and TCP is quicker with few.
    pub(super) fn credits(&self, has_network: bool) -> usize {
        self.credits.unwrap_or(match self.coalesce || has_network {
            true => DEFAULT_CREDITS,
            false => *CREDITS.end(),
        })
    }

    pub(super) fn from_environment(overrides: Overrides) -> Result<Self> {
        Self::resolve(overrides, |name| {
            Some(std::env::var_os(name)?.to_string_lossy().into_owned())
        })
    }

    fn resolve(given: Overrides, variable: impl Fn(&str) -> Option<String>) -> Result<Self> {
        let from = Sources(&variable);
        let text = |text: &str| Ok(text.to_owned());
        let wait_mode = |text: &str| text.parse().map_err(|error: Error| error.to_string());
        let lowercase = |name: String| Ok(name.trim().to_lowercase());
        let selectors = |list: String| Selector::parse_list(&list);
        let provider = from.checked("provider", given.provider, text, lowercase)?;
        let interfaces = from.checked("iface", given.iface, text, selectors)?;
        let shm = from.checked("shm", given.shm, switch, Ok)?;
        let wait = from.checked("wait", given.wait, wait_mode, Ok)?;
        let lanes = from.checked("lanes", given.lanes, number, within(1..=MAX_LANES))?;
        let coalesce = from.checked("coalesce", given.coalesce, switch, Ok)?;
        let timeout = from.checked("peer_timeout", given.peer_timeout, duration, usable_timeout)?;
        let credits = from.checked("credits", given.credits, number, within(CREDITS))?;
        Ok(Self {
            provider: provider.filter(|name| !name.is_empty()),
            interfaces: interfaces.unwrap_or_default(),
            shm: shm.unwrap_or(true),
            wait: wait.unwrap_or_default(),
            lanes,
            coalesce: coalesce.unwrap_or(true),
            peer_timeout: timeout.unwrap_or(DEFAULT_PEER_TIMEOUT),
            credits,
            fallback: from
                .checked("fallback", given.fallback, switch, Ok)?
                .unwrap_or(true),
            allow_offline: given.allow_offline,
            strict: from.checked("strict", None, switch, Ok)?.unwrap_or(false),
            stall_warning: (from.checked("stall_warning", None, duration_or_zero, Ok)?)
                .unwrap_or(DEFAULT_STALL_WARNING),
        })
    }
}

struct Sources<'a>(&'a dyn Fn(&str) -> Option<String>);

impl Sources<'_> {
    /// The value that the program gave, or else the variable's. An empty variable is not set.
    fn checked<T: fmt::Debug, U>(
        &self,
        name: &str,
        given: Option<T>,
        parse: impl Fn(&str) -> Result<T, String>,
        check: impl Fn(T) -> Result<U, String>,
    ) -> Result<Option<U>> {
        let variable = format!("FARSIDE_{}", name.to_uppercase());
        let (origin, outcome) = match (given, self.0(&variable)) {
            (Some(value), _) => (format!("{name} is {value:?}"), check(value)),
            (None, Some(text)) if !text.trim().is_empty() => (
                format!("{variable} is {text:?}"),
                parse(text.trim()).and_then(check),
            ),
            _ => return Ok(None),
        };
        let refusal = |rule| Error::Setting(format!("{origin}: {rule}"));
        outcome.map(Some).map_err(refusal)
    }
}

fn switch(text: &str) -> Result<bool, String> {
    match text.to_lowercase().as_str() {
        "1" | "true" | "yes" | "on" => Ok(true),
        "0" | "false" | "no" | "off" => Ok(false),
        _ => Err("it must be 1 or 0 (or true, false, yes, no, on, off)".into()),
    }
}

fn number(text: &str) -> Result<usize, String> {
    text.parse()
        .map_err(|_| "it must be a positive whole number".into())
}

fn within(range: RangeInclusive<usize>) -> impl Fn(usize) -> Result<usize, String> {
    let (least, most) = (*range.start(), *range.end());
    move |value| match range.contains(&value) {
        true => Ok(value),
        false => Err(format!("it must be from {least} to {most}")),
    }
}

fn duration(text: &str) -> Result<Duration, String> {
    humantime::parse_duration(text).map_err(|_| "it must be a time with a unit, such as 30s".into())
}

fn duration_or_zero(text: &str) -> Result<Duration, String> {
    match text {
        "0" => Ok(Duration::ZERO),
        _ => duration(text),
    }
}

fn usable_timeout(timeout: Duration) -> Result<Duration, String> {
    if timeout.is_zero() || timeout > LONGEST_PEER_TIMEOUT {
        return Err("it must be more than zero and at most 365 days".into());
    }
    Ok(timeout)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn resolve(overrides: Overrides, variables: &[(&str, &str)]) -> Result<Settings> {
        Settings::resolve(overrides, |name| {
            let found = variables.iter().find(|(set, _)| *set == name);
            found.map(|(_, value)| value.to_string())
        })
    }

    #[test]
    fn the_builder_beats_variables_which_beat_defaults() {
        let variables = [
            ("FARSIDE_LANES", "nonsense"),
            ("FARSIDE_SHM", " Off\r"),
            ("FARSIDE_WAIT", "SPIN"),
            ("FARSIDE_PROVIDER", " TCP "),
            ("FARSIDE_PEER_TIMEOUT", "1.5s"),
            ("FARSIDE_CREDITS", ""),
            ("FARSIDE_STALL_WARNING", " 0"),
        ];
        let overrides = Overrides {
            lanes: Some(3),
            ..Overrides::default()
        };
        let expected = Settings {
            allow_offline: false,
            provider: Some("tcp".into()),
            interfaces: Vec::new(),
            shm: false,
            wait: WaitMode::Spin,
            lanes: Some(3),
            coalesce: true,
            peer_timeout: Duration::from_millis(1500),
            credits: None,
            fallback: true,
            strict: false,
            stall_warning: Duration::ZERO,
        };
        assert_eq!(resolve(overrides, &variables), Ok(expected));
    }

    #[test]
    fn credits_rise_only_by_default_for_lone_records_in_shared_memory() {
        let credits = |variables: &[(&str, &str)]| {
            let settings = resolve(Overrides::default(), variables).unwrap();
            [false, true].map(|has_network| settings.credits(has_network))
        };
        let (alone, few) = (("FARSIDE_COALESCE", "0"), ("FARSIDE_CREDITS", "2"));
        assert_eq!(credits(&[]), [32, 32]);
        assert_eq!(credits(&[alone]), [1024, 32]);
        assert_eq!(credits(&[alone, few]), [2, 2]);
    }

    #[test]
    fn a_bad_value_is_named_with_its_rule() {
        for (name, value, rule) in [
            ("FARSIDE_LANES", "65", "from 1 to 64"),
            ("FARSIDE_CREDITS", "0", "from 1 to 1024"),
            ("FARSIDE_CREDITS", "-1", "whole number"),
            ("FARSIDE_SHM", "maybe", "1 or 0"),
            ("FARSIDE_WAIT", "nap", "adaptive, spin or sleep"),
            ("FARSIDE_PEER_TIMEOUT", "30", "such as 30s"),
            ("FARSIDE_PEER_TIMEOUT", "0s", "more than zero"),
            ("FARSIDE_IFACE", "10.0.0.0/33", "subnet"),
        ] {
            let error = resolve(Overrides::default(), &[(name, value)])
                .unwrap_err()
                .to_string();
            assert!(
                error.starts_with(&format!("{name} is {value:?}")),
                "{error}"
            );
            assert!(error.contains(rule), "{error}");
        }
        let overrides = Overrides {
            credits: Some(0),
            ..Overrides::default()
        };
        let error = resolve(overrides, &[]).unwrap_err();
        assert_eq!(error.to_string(), "credits is 0: it must be from 1 to 1024");
    }
}
