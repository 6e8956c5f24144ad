//! The exported functions, in Rust. Each takes one line, so that a line's number names its routine.

use crate::routine::{Routine, with_element};
use crate::routines::Family;
use crate::types::LONG_DOUBLE;

/// The functions, and an array of their names by line.
pub fn text(families: &[Family]) -> (String, String) {
    let routines: Vec<_> = families.iter().flat_map(Routine::all_of).collect();
    let names: Vec<_> = routines.iter().map(|it| &it.function.name).collect();
    (
        routines.iter().map(function).collect(),
        format!("{names:?}"),
    )
}

fn function(routine: &Routine<'_>) -> String {
    let name = &routine.function.name;
    let mut declarators = routine.parameters.iter().chain([&routine.function]);
    if routine.element.is_some_and(|it| it.c == LONG_DOUBLE.c)
        && declarators.any(|it| it.kind == "T ")
    {
        return format!("forward_to_c!({name}, farside_{name});\n");
    }
    let parameters: Vec<_> = routine
        .parameters
        .iter()
        .map(|it| format!("{}: {}", it.name, in_rust(&it.kind)))
        .collect();
    let body = match routine.family.has_context && !routine.takes_context {
        true => routine.family.body.replace("(ctx,", "(DEFAULT,"),
        false => routine.family.body.clone(),
    };
    let (parameters, result) = (parameters.join(", "), in_rust(&routine.function.kind));
    let text = format!(
        "#[unsafe(no_mangle)] unsafe extern \"C\" fn {name}({parameters}) -> {result} {{ unsafe {{ {body} }} }}\n"
    );
    with_element(&text, routine.element.map_or("", |it| it.rust))
}

fn in_rust(kind: &str) -> String {
    let kind = kind.trim();
    if let Some(target) = kind.strip_suffix(" *") {
        return match (target.strip_prefix("const "), target) {
            (Some("void"), _) => "*const u8".into(),
            (_, "void") => "*mut u8".into(),
            (Some(target), _) => format!("*const {}", in_rust(target)),
            (None, _) => format!("*mut {}", in_rust(target)),
        };
    }
    let name = match kind {
        "T" => "T",
        "void" => "()",
        "FARSIDE_SHMEM_NORETURN" => "!",
        "char" => "c_char",
        "int" => "c_int",
        "long" => "i64",
        "uint64_t" => "u64",
        "size_t" => "usize",
        "ptrdiff_t" => "isize",
        "shmem_ctx_t" | "shmem_team_t" => "Handle",
        "shmem_team_config_t" => "TeamConfig",
        _ => panic!("no type in Rust is known for `{kind}`"),
    };
    name.into()
}
