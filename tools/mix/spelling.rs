//! Blink's spellings that clap cannot read: flags of two letters, and shortened long ones.

use std::ffi::OsString;

const TWO_LETTERS: [(&str, &str); 9] = [
    ("-am", "--allocationmode"),
    ("-as", "--allocationsplit"),
    ("-sp", "--allocationsplit"),
    ("-mn", "--minruns"),
    ("-mx", "--maxruns"),
    ("-ca", "--convergeall"),
    ("-of", "--outformat"),
    ("-ro", "--runtimeout"),
    ("-rm", "--replace_mix_args"),
];

/// A prefix only has to be unique among Blink's own flags, whatever others we add.
const SHARED: &str = "--numnodes --minruns --maxruns --timeout --alpha --beta --convergeall --ppn \
                      --outformat --runtimeout --extrainfo --replace_mix_args";
const RUN_ONLY: &str = "--allocationmode --allocationsplit --seed --datapath";
const SUITE_ONLY: &str = "--allocation_modes --splits";

pub fn spell_out(arguments: impl Iterator<Item = OsString>) -> Vec<OsString> {
    let mut arguments: Vec<_> = arguments.collect();
    let own = match arguments.get(1).and_then(|action| action.to_str()) {
        Some("run") => RUN_ONLY,
        Some("suite") => SUITE_ONLY,
        _ => return arguments,
    };
    let mut is_free_text = false;
    for argument in arguments[2..]
        .iter_mut()
        .take_while(|argument| *argument != "--")
    {
        let Some(text) = argument
            .to_str()
            .filter(|_| !std::mem::take(&mut is_free_text))
        else {
            continue;
        };
        let (flag, value) = text.split_at(text.find('=').unwrap_or(text.len()));
        let full = full_name(flag, own).unwrap_or(flag);
        is_free_text =
            value.is_empty() && ["-e", "--extrainfo", "--replace_mix_args"].contains(&full);
        *argument = format!("{full}{value}").into();
    }
    arguments
}

fn full_name(flag: &str, own: &'static str) -> Option<&'static str> {
    if !flag.starts_with("--") {
        return Some(TWO_LETTERS.iter().find(|(short, _)| *short == flag)?.1);
    }
    let names = SHARED.split(' ').chain(own.split(' '));
    let mut matching = names.filter(|name| name.starts_with(flag));
    matching.next().filter(|_| matching.next().is_none())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn flags_are_spelled_out_and_values_left_alone() {
        let spelled = |line: &str| spell_out(line.split(' ').map(Into::into)).join(" ".as_ref());
        assert_eq!(
            spelled("x suite -sp 100 -am=+r --extra -ca --p 2 --alloc l --m 1 --json -"),
            "x suite --allocationsplit 100 --allocationmode=+r --extrainfo -ca --ppn 2 \
             --allocation_modes l --m 1 --json -"
        );
        assert_eq!(spelled("x run --s 3 --alloc l"), "x run --seed 3 --alloc l");
    }
}
