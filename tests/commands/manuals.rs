//! Every command explains itself, in `--help`, a manual page and shell completions.

use std::{fs, path::Path};

use crate::support::*;

const COMMANDS: [(&str, &str); 8] = [
    (CONTEND, "--sections"),
    (BW, "--pair-time"),
    (env!("CARGO_BIN_EXE_fabric-info"), "--iface"),
    (env!("CARGO_BIN_EXE_fabric-mix"), "--numnodes"),
    (PINGPONG, "--jitter"),
    (REPORT, "--label"),
    (FABRIC_RUN, "--keep-going"),
    (TRAFFIC, "--endless"),
];

fn name(program: &str) -> &str {
    Path::new(program).file_name().unwrap().to_str().unwrap()
}

#[test]
fn help_ends_with_examples() {
    for (program, flag) in COMMANDS {
        let help = run(program, "--help", &[]).with_code(0).stdout;
        let (flags, examples) = help.split_once("Examples:\n").expect(program);
        assert!(examples.contains(name(program)), "{help}");
        assert!(flags.contains("--generate"), "{help}");
        assert!(
            flags.contains(flag) || flags.contains("Commands:"),
            "{help}"
        );
    }
}

#[test]
fn installed_pages_and_completions_name_the_flags() {
    let dir = tempfile::tempdir().unwrap();
    let mut paths = vec![dir.path().to_str().unwrap(); 2];
    paths.extend(COMMANDS.map(|(program, _)| program));
    run("scripts/install-manuals", "", &paths).with_code(0);
    for (program, flag) in COMMANDS {
        let name = name(program);
        for (file, text) in [
            (format!("man1/{name}.1"), flag.replace('-', "\\-")),
            (format!("man1/{name}.1"), ".SH EXAMPLES".into()),
            (format!("bash-completion/completions/{name}"), flag.into()),
            (format!("zsh/site-functions/_{name}"), flag.into()),
            (
                format!("fish/vendor_completions.d/{name}.fish"),
                flag.replace("--", "-l "),
            ),
        ] {
            let written = fs::read_to_string(dir.path().join(&file)).unwrap();
            assert!(written.contains(&text), "{file} lacks {text}");
        }
    }
}

#[test]
fn bash_completes_flags_and_their_values() {
    let script = r#"
        source <("$0" --generate bash)
        read -ra spec < <(complete -p fabric-bw | sed 's/.*-F //')
        COMP_WORDS=(fabric-bw "$@") COMP_CWORD=$#
        "${spec[0]}" fabric-bw "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"
        echo "${COMPREPLY[*]}""#;
    for (typed, offered) in [
        (&["--bi"][..], "--bidir --bind\n"),
        (&["--pairs", "s"], "stride serial\n"),
        (&["--wait", "s"], "spin sleep\n"),
    ] {
        let ended = run("bash", "-c", &[&[script, BW], typed].concat());
        assert_eq!(ended.with_code(0).stdout, offered);
    }
}

#[test]
fn generate_stands_alone() {
    assert_refused(BW, "--generate tcsh", "man, bash, zsh, fish");
    assert_refused(BW, "--quick --generate man", "cannot be used with");
    let passed_on = run(FABRIC_RUN, "echo --generate man", &[]).with_code(0);
    assert_eq!(passed_on.stdout, "--generate man\n");
}
