//! `--generate`: a command's manual page and shell completions, made from its flags.

use std::{
    ffi::OsString,
    io::{self, Write},
};

use clap::{Arg, Command, ValueEnum, value_parser};
use clap_complete::Shell;
use clap_mangen::{
    Man,
    roff::{Roff, roman},
};

const FLAG: &str = "generate";

/// What `--generate` prints.
#[derive(Clone, Copy, ValueEnum)]
pub(crate) enum Generated {
    Man,
    Bash,
    Zsh,
    Fish,
}

pub(crate) fn flag() -> Arg {
    Arg::new(FLAG)
        .long(FLAG)
        .value_name("WHAT")
        .value_parser(value_parser!(Generated))
        .exclusive(true)
        .help_heading(None)
        .help("Print the manual page, or a shell's completions")
}

/// What the arguments ask for, if they start with the flag. They are read by themselves, since
/// clap would go on to demand a command's subcommand.
pub(crate) fn requested(arguments: &[OsString]) -> Result<Option<Generated>, clap::Error> {
    let first = arguments.get(1).and_then(|first| first.to_str());
    let name = first.and_then(|first| first.strip_prefix("--")?.split('=').next());
    if name != Some(FLAG) {
        return Ok(None);
    }
    let alone = Command::new(FLAG).arg(flag());
    Ok(alone.try_get_matches_from(arguments)?.remove_one(FLAG))
}

pub(crate) fn generate(generated: Generated, mut command: Command) -> io::Result<Vec<u8>> {
    let shell = match generated {
        Generated::Man => return page(command),
        Generated::Bash => Shell::Bash,
        Generated::Zsh => Shell::Zsh,
        Generated::Fish => Shell::Fish,
    };
    let (name, mut script) = (command.get_name().to_owned(), Vec::new());
    clap_complete::generate(shell, &mut command, name, &mut script);
    Ok(script)
}

/// One page for a command and all of its subcommands.
fn page(command: Command) -> io::Result<Vec<u8>> {
    let mut command = command.disable_help_subcommand(true);
    command.build();
    let man = with_short_synopsis(&command)
        .title(command.get_name().to_uppercase())
        .source(concat!("Farside ", env!("CARGO_PKG_VERSION")))
        .manual("Farside commands");
    let mut page = Vec::new();
    man.render_title(&mut page)?;
    man.render_name_section(&mut page)?;
    man.render_synopsis_section(&mut page)?;
    man.render_description_section(&mut page)?;
    man.render_options_section(&mut page)?;
    subcommands(&command, &mut page)?;
    closing_sections(&command).to_writer(&mut page)?;
    Ok(page)
}

/// The usage line of `--help`, in place of a list of every flag.
fn with_short_synopsis(command: &Command) -> Man {
    let usage = command.clone().render_usage().to_string();
    let usage = usage.trim_start_matches("Usage: ").to_owned();
    Man::new(command.clone().override_usage(usage))
}

fn subcommands(parent: &Command, page: &mut Vec<u8>) -> io::Result<()> {
    for command in parent.get_subcommands().filter(|it| !it.is_hide_set()) {
        let title = command.get_bin_name().unwrap_or(command.get_name());
        Roff::new()
            .control("SH", [title.to_uppercase().as_str()])
            .to_writer(page)?;
        let (man, mut parts) = (with_short_synopsis(command), Vec::new());
        man.render_synopsis_section(&mut parts)?;
        man.render_description_section(&mut parts)?;
        man.render_options_section(&mut parts)?;
        closing_sections(command).to_writer(&mut parts)?;
        let demoted = String::from_utf8_lossy(&parts).replace("\n.SH ", "\n.SS ");
        page.write_all(demoted.as_bytes())?;
        subcommands(command, page)?;
    }
    Ok(())
}

/// The text that ends `--help`. A paragraph under a line like `Examples:` keeps its layout.
fn closing_sections(command: &Command) -> Roff {
    let text = command.get_after_long_help().or(command.get_after_help());
    let text = text.map(ToString::to_string).unwrap_or_default();
    let mut roff = Roff::new();
    for paragraph in text.split_terminator("\n\n") {
        let Some((title, body)) = paragraph.split_once(":\n") else {
            roff.control("PP", []).text([roman(paragraph)]);
            continue;
        };
        roff.control("SH", [title.to_uppercase().as_str()]);
        roff.control("nf", []);
        for line in body.lines() {
            roff.text([roman(line.strip_prefix("  ").unwrap_or(line))]);
        }
        roff.control("fi", []);
    }
    roff
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_page_holds_the_subcommands_and_the_examples() {
        let run = Command::new("run").arg(Arg::new("depth").long("depth"));
        let command = Command::new("tool")
            .subcommand(run)
            .after_help("Examples:\n  tool run\n  ./tool\n\nA remark.");
        let page = String::from_utf8(page(command).unwrap()).unwrap();
        let mut rest = page.as_str();
        for text in [
            ".SH \"TOOL RUN\"",
            ".SS OPTIONS",
            "depth",
            ".SH EXAMPLES\n.nf\ntool run\n\\&./tool\n.fi\n.PP\nA remark.",
        ] {
            (_, rest) = (rest.split_once(text)).unwrap_or_else(|| panic!("no {text} in {page}"));
        }
    }
}
