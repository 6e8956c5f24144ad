//! The parts of `shmem.h` that come from the table: prototypes, C11's selections and C++'s overloads.

use crate::routine::Routine;
use crate::routines::Family;

const TEMPLATE: &str = include_str!("../include/shmem.h.in");

pub fn text(families: &[Family]) -> String {
    let (mut prototypes, mut selections, mut overloads) =
        (String::new(), String::new(), String::new());
    let all: Vec<_> = families.iter().map(Routine::all_of).collect();
    let declared: Vec<_> = all
        .iter()
        .flatten()
        .map(|it| it.prototype(&it.function.name))
        .collect();
    declared
        .iter()
        .for_each(|it| prototypes += &format!("{it};\n"));
    for (family, routines) in families.iter().zip(&all) {
        let distinct = distinct(routines);
        for name in &family.generic_names {
            selections += &selection(name, &distinct);
            // One of the deprecated functions may be that overload already.
            let is_new = |it: &&&Routine<'_>| !declared.contains(&it.prototype(name));
            overloads.extend(distinct.iter().filter(is_new).map(|it| overload(name, it)));
        }
    }
    (TEMPLATE.replace("@VERSION@", env!("CARGO_PKG_VERSION")))
        .replace("@PROTOTYPES@", &prototypes)
        .replace("@SELECTIONS@", &selections)
        .replace("@OVERLOADS@", &overloads)
}

/// Leaves out each typedef whose type has come before.
fn distinct<'a>(routines: &'a [Routine<'a>]) -> Vec<&'a Routine<'a>> {
    let key = |it: &Routine<'_>| (it.element.map(|it| it.underlying), it.takes_context);
    let is_first = |(place, it): &(usize, &Routine<'_>)| {
        routines[..*place].iter().all(|other| key(other) != key(it))
    };
    routines
        .iter()
        .enumerate()
        .filter(is_first)
        .map(|(_, it)| it)
        .collect()
}

/// It selects by the first pointer, which is the second argument after a context or a team.
fn selection(name: &str, routines: &[&Routine<'_>]) -> String {
    let associations = |takes_context: bool| {
        let mut list = String::new();
        for routine in routines
            .iter()
            .filter(|it| it.takes_context == takes_context)
        {
            let pointer = routine
                .parameters
                .iter()
                .find(|it| it.kind.ends_with("T *"));
            let qualifiers: &[_] = match pointer.expect("it takes a pointer") {
                it if it.kind.starts_with("const") => &["", "const "],
                // Earlier versions of the specification had such flags volatile.
                it if it.name.starts_with("ivar") => &["", "volatile "],
                _ => &[""],
            };
            let (element, name) = (
                routine.element.expect("it is typed").c,
                &routine.function.name,
            );
            list.extend(
                qualifiers
                    .iter()
                    .map(|it| format!(", \\\n    {it}{element} *: {name}")),
            );
        }
        list
    };
    let first = routines[0];
    let (argument, with_context) = match first.parameters[0].name.as_str() {
        "team" => ("SECOND", String::new()),
        _ if first.family.has_context => (
            "FIRST",
            format!(
                ", \\\n    shmem_ctx_t: _Generic(FARSIDE_SHMEM_SECOND(__VA_ARGS__, 0, 0){}, \\\n    default: shmem_has_no_routine_for_this_type)",
                associations(true)
            ),
        ),
        _ => ("FIRST", String::new()),
    };
    let plain = associations(false);
    format!(
        "#define {name}(...) _Generic(FARSIDE_SHMEM_{argument}(__VA_ARGS__, 0, 0){plain}{with_context})(__VA_ARGS__)\n"
    )
}

fn overload(generic_name: &str, routine: &Routine<'_>) -> String {
    let names: Vec<_> = routine
        .parameters
        .iter()
        .map(|it| it.name.as_str())
        .collect();
    let (prototype, name) = (routine.prototype(generic_name), &routine.function.name);
    format!(
        "static inline {prototype} {{ return {name}({}); }}\n",
        names.join(", ")
    )
}
