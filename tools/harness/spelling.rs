//! Words with one dash. mpirun, GASNet and Blink write long flags so, while clap reads any such word
//! as a row of one-letter flags, and would answer `-hostfile` with the help.

use std::ffi::OsString;

use clap::{Arg, ArgAction, Command};

/// Options of mpirun that no command has, and that would pass for a letter and its value.
const MPIRUN_ONLY: &str = "debug display-allocation display-map env envall envlist mca nolocal \
                           npernode output-filename oversubscribe";

/// Gives a second dash to each word that is a long flag, or a mistake that clap will then name in
/// full. Values and a program's own arguments are left alone. `command` must be built.
pub(crate) fn respell(
    mut command: &Command,
    mut arguments: Vec<OsString>,
) -> Result<Vec<OsString>, String> {
    let mut awaits_value: Option<&Arg> = None;
    let count = arguments.len();
    for (at, argument) in arguments.iter_mut().enumerate().skip(1) {
        let word = argument.to_string_lossy().into_owned();
        let name = word.strip_prefix('-').filter(|name| !is_value(name));
        let awaiting = awaits_value.take();
        if awaiting.is_some_and(|flag| name.is_none() || flag.is_allow_hyphen_values_set()) {
            continue;
        }
        let rest = (command.get_positionals()).find(|it| it.is_trailing_var_arg_set());
        let Some(name) = name else {
            match command.find_subcommand(&word) {
                Some(subcommand) => command = subcommand,
                None if rest.is_some() => break,
                None => {}
            }
            continue;
        };
        let passes_flags_on = rest.is_some_and(Arg::is_allow_hyphen_values_set);
        let is_own = |letter| short(command, letter).is_some();
        if name == "-" || (passes_flags_on && !name.chars().all(is_own)) {
            break;
        }
        awaits_value = if let Some(name) = name.strip_prefix('-') {
            long(command, name)
        } else if let Some(last) = letters(command, name) {
            if last.is_some_and(only_prints) && at + 1 < count {
                return Err(only_last(command, &word));
            }
            last
        } else {
            let mut longer = OsString::from("-");
            longer.push(&argument);
            *argument = longer;
            long(command, name)
        };
        awaits_value = awaits_value.filter(|flag| flag.get_action().takes_values());
    }
    Ok(arguments)
}

/// Whether what follows a dash makes the word `-` or a negative number.
fn is_value(name: &str) -> bool {
    name.is_empty() || name.starts_with(|letter: char| letter.is_ascii_digit())
}

fn long_names(flag: &Arg) -> impl Iterator<Item = &str> {
    let aliases = flag.get_all_aliases().unwrap_or_default();
    flag.get_long().into_iter().chain(aliases)
}

fn long<'a>(command: &'a Command, name: &str) -> Option<&'a Arg> {
    (command.get_arguments()).find(|flag| long_names(flag).any(|it| it == name))
}

fn short(command: &Command, letter: char) -> Option<&Arg> {
    (command.get_arguments()).find(|flag| flag.get_short() == Some(letter))
}

/// Whether the flag makes the command exit with 0, having done nothing.
fn only_prints(flag: &Arg) -> bool {
    use ArgAction::{Help, HelpLong, HelpShort, Version};
    matches!(flag.get_action(), Help | HelpLong | HelpShort | Version)
}

/// `-h a,b` is a slip for `-H a,b`, and must not pass for a run that succeeded.
fn only_last(command: &Command, word: &str) -> String {
    let hint = match short(command, 'H') {
        Some(_) if word == "-h" => "; hosts follow -H or --hosts",
        _ => "",
    };
    format!("nothing may follow {word}{hint}")
}

/// Reads `name` as one-letter flags, such as `qv` or `n4`, if it is that. Gives the last of them,
/// unless its value is in the word too.
fn letters<'a>(command: &'a Command, name: &str) -> Option<Option<&'a Arg>> {
    let mut rest = name.chars();
    loop {
        let flag = short(command, rest.next()?)?;
        let is_last = rest.as_str().is_empty();
        if name.chars().count() > 1 && (only_prints(flag) || resembles_long_flag(command, name)) {
            return None;
        }
        if is_last || flag.get_action().takes_values() {
            return Some(is_last.then_some(flag));
        }
    }
}

/// Whether `name` is a long flag, the start of one, or one slip from one. `-dryrun` would otherwise
/// mean `-d ryrun`.
fn resembles_long_flag(command: &Command, name: &str) -> bool {
    let name = name.split('=').next().unwrap_or_default();
    let is_near = |long: &str| {
        // `-ooutput` does mean `-o output`.
        let is_value = name.get(1..) == Some(long);
        let is_slip = long.len() > 3 && strsim::osa_distance(name, long) == 1 && !is_value;
        name == long || (name.len() > 3 && (long.starts_with(name) || is_slip))
    };
    MPIRUN_ONLY.split(' ').any(|option| option == name)
        || command.get_arguments().flat_map(long_names).any(is_near)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn respelled(line: &str) -> Result<String, String> {
        let switch = |name| Arg::new(name).long(name).action(ArgAction::SetTrue);
        let valued = |name, letter| Arg::new(name).long(name).short(letter);
        let mut command = Command::new("tool").version("1").args([
            switch("quiet").short('q'),
            switch("dry-run"),
            valued("ranks", 'n').alias("np"),
            valued("hosts", 'H'),
            valued("data", 'd'),
            valued("label", 'e').allow_hyphen_values(true),
            Arg::new("program").num_args(1..).trailing_var_arg(true),
        ]);
        command.build();
        let words = ["tool"].into_iter().chain(line.split(' ')).map(Into::into);
        let words = respell(&command, words.collect())?;
        Ok(words[1..].join(" ".as_ref()).into_string().unwrap())
    }

    #[test]
    fn long_flags_and_slips_get_a_second_dash() {
        for word in [
            "-np", "-np=2", "-hosts", "-dry-run", "-dryrun", "-labe", "-hots", "-hh", "-qh", "-Vv",
            "-mca",
        ] {
            assert_eq!(respelled(word), Ok(format!("-{word}")));
        }
        let line = respelled("-np 2 -hosts a -q sh -np");
        assert_eq!(line.unwrap(), "--np 2 --hosts a -q sh -np");
    }

    #[test]
    fn letters_values_and_a_program_s_arguments_are_left_alone() {
        for line in [
            "-n4 -qn 4 -Ha,b -dresults -ddata -d - -n -1 -h",
            "-e -hosts --label -np -qe -hh",
            "-n 2 sh -hosts -h a",
            "-- -np",
        ] {
            assert_eq!(respelled(line).as_deref(), Ok(line));
        }
    }

    #[test]
    fn help_does_not_swallow_a_command_line() {
        assert!(
            respelled("-h a,b sh")
                .unwrap_err()
                .contains("-H or --hosts")
        );
        assert_eq!(respelled("-V -q"), Err("nothing may follow -V".into()));
    }
}
