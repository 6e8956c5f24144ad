//! One C function of a family.

use crate::routines::Family;
use crate::types::{TYPES, Type};

/// A type in C, and the name that follows it.
pub struct Declarator {
    pub kind: String,
    pub name: String,
}

impl Declarator {
    fn parse(text: &str) -> Self {
        let name = text.rfind([' ', '*']).expect("a type comes first") + 1;
        Self {
            kind: text[..name].into(),
            name: text[name..].into(),
        }
    }
}

/// Its declarators still have `T`.
pub struct Routine<'a> {
    pub family: &'a Family,
    pub element: Option<Type>,
    pub takes_context: bool,
    /// The result's type, and the routine's name.
    pub function: Declarator,
    pub parameters: Vec<Declarator>,
}

impl<'a> Routine<'a> {
    pub fn all_of(family: &'a Family) -> Vec<Self> {
        let typed = TYPES
            .iter()
            .filter(|it| it.sets & family.types != 0)
            .copied()
            .map(Some);
        let elements = typed.chain((family.types == 0).then_some(None));
        let forms = &[false, true][..1 + usize::from(family.has_context)];
        elements
            .flat_map(|it| forms.iter().map(move |&form| Self::new(family, it, form)))
            .collect()
    }

    fn new(family: &'a Family, element: Option<Type>, takes_context: bool) -> Self {
        let mut text = family
            .prototype
            .replace('#', element.map_or("", |it| it.name));
        if takes_context {
            text = text
                .replacen("shmem_", "shmem_ctx_", 1)
                .replacen('(', "(shmem_ctx_t ctx, ", 1);
        }
        let (function, list) = text
            .trim_end_matches(')')
            .split_once('(')
            .expect("it is a prototype");
        let parameters = list.split(", ").filter(|&it| it != "void");
        Self {
            family,
            element,
            takes_context,
            function: Declarator::parse(function),
            parameters: parameters.map(Declarator::parse).collect(),
        }
    }

    /// Its prototype in C, under `name`.
    pub fn prototype(&self, name: &str) -> String {
        let in_c = |kind: &str| with_element(kind, self.element.map_or("", |it| it.c));
        let parameters: Vec<_> = self
            .parameters
            .iter()
            .map(|it| in_c(&it.kind) + &it.name)
            .collect();
        let list = if parameters.is_empty() {
            "void".into()
        } else {
            parameters.join(", ")
        };
        format!("{}{name}({list})", in_c(&self.function.kind))
    }
}

/// Puts `element` in the place of each word `T`.
pub fn with_element(text: &str, element: &str) -> String {
    let is_separator = |it: char| !it.is_alphanumeric() && it != '_';
    let piece = |piece: &str| match piece.trim_end_matches(is_separator) {
        "T" => piece.replacen('T', element, 1),
        _ => piece.into(),
    };
    text.split_inclusive(is_separator).map(piece).collect()
}
