use proptest::prelude::*;

use crate::{Hosts, MAX_RANKS};

fn slots(hosts: &Hosts) -> String {
    let names: Vec<_> = hosts.names().collect();
    names.join(" ")
}

#[test]
fn every_form_gives_its_slots() {
    for (text, expected) in [
        ("a,b", "a b"),
        ("a:2; b,", "a a b"),
        ("a slots=2\nb SLOTS = 1 max_slots=8", "a a b"),
        (
            "\u{feff}# rack 1\r\n\r\n  a : 2\t# big\r\n\"b\"\r\n",
            "a a b",
        ),
        ("a\rb\r", "a b"),
        (
            "a max_slots=2\nb max-slots=8 cpu=1\nc:1 max_slots=2",
            "a a b c",
        ),
        ("Head\nb\nhead", "Head b Head"),
        ("node:1\nhost", "node host"),
        ("node\n# alone", "node"),
        ("node[08-10]", "node08 node09 node10"),
        (
            "r[1-2]n[9 - 10, 12].ib",
            "r1n9.ib r1n10.ib r1n12.ib r2n9.ib r2n10.ib r2n12.ib",
        ),
        ("n[1-2]:2", "n1 n1 n2 n2"),
        ("me@127.0.0.1:1,::1,[::1]:2", "me@127.0.0.1 ::1 ::1 ::1"),
    ] {
        assert_eq!(
            slots(&Hosts::from_file_text(text).unwrap()),
            expected,
            "{text:?}"
        );
    }
    assert_eq!(slots(&Hosts::parse("a b:2\nc").unwrap()), "a b b c");
}

#[test]
fn a_refusal_names_the_line_and_the_cause() {
    for (text, expected) in [
        ("# nothing\n", "no host"),
        ("a\r\n\r\nMy hosts", "line 3: unexpected `hosts`"),
        (
            "\nHOSTNAMES\na",
            "line 2: `HOSTNAMES` looks like a column's",
        ),
        (
            "a;\"Notes\"\nb;spare",
            "line 1: `Notes` looks like a column's",
        ),
        ("a,4", "line 1: `4` is a number"),
        ("a:0", "`0` is not a slot count"),
        ("a:2 slots=3", "two different"),
        ("a cpus=3", "unknown option"),
        ("n[3-1]", "rising range"),
        ("n[1-3", "closing bracket"),
        ("-v", "not a host name"),
        ("a$b", "not a host name"),
        ("n[1-4000000000]", "more than"),
        ("n[1-2000]m[1-2000]", "more than"),
        ("a:1048576\nb", "line 2: there are more than"),
    ] {
        let refusal = Hosts::from_file_text(text).unwrap_err();
        assert!(refusal.contains(expected), "{text:?}: {refusal}");
    }
}

proptest! {
    #![proptest_config(super::seeded())]

    #[test]
    fn a_list_reads_the_same_however_it_is_written(
        entries in prop::collection::vec(("[a-z][0-9][a-z0-9.-]{0,8}", 1..4usize, 0..4), 1..8),
        separator in prop::sample::select(vec!["\n", "\r\n", " \n\n\t", " # note\n", ", ", ";"]),
    ) {
        let (mut lines, mut expected) = (Vec::new(), Vec::new());
        for (name, count, form) in entries {
            lines.push(match form {
                0 => format!("{name}:{count}"),
                1 => format!("{name} slots={count}"),
                2 => format!("{name}\tSlots = {count}"),
                _ => vec![&*name; count].join("\n"),
            });
            expected.extend(vec![name; count]);
        }
        let hosts = Hosts::from_file_text(&lines.join(separator)).unwrap();
        prop_assert_eq!(slots(&hosts), expected.join(" "));
    }

    #[test]
    fn no_text_yields_a_name_that_a_shell_or_ssh_would_interpret(
        text in r#"(n|é|[0-9]{1,2}|\[[0-9]-[0-9]\]|slots=|[-\[\],;: =#$'"`\n]){0,8}"#,
    ) {
        for hosts in [Hosts::parse(&text).ok(), Hosts::from_file_text(&text).ok()].iter().flatten() {
            prop_assert!((1..=MAX_RANKS).contains(&hosts.slots()));
            for name in hosts.names() {
                prop_assert!(!name.is_empty() && !name.starts_with('-'));
                prop_assert!(name.chars().all(|c| c.is_ascii_alphanumeric() || "-:".contains(c)));
            }
        }
    }
}
