//! The handlers of a job, numbered alike on every rank whatever the order of registration.

use std::any::TypeId;
use std::sync::{Arc, Mutex};

use farside_common::locked;

use super::{Caller, Runtime};
use crate::lane::{HandlerKind, Origin, Scratch};
use crate::{Error, Result, error};

type OnMessage = dyn Fn(&'static Runtime, &Origin, &Scratch) + Send + Sync;
/// Is given the serialised argument.
type OnTyped = dyn Fn(Caller, &[u8]) + Send + Sync;
/// The same for a message that needs no [`Caller`]. It fails if the argument cannot be read.
pub(crate) type OnOneWay =
    dyn Fn(&'static Runtime, &Origin, &[u8]) -> Result<(), String> + Send + Sync;

const GUESSES: usize = 256;

pub(crate) enum Handler {
    Request(Box<OnMessage>),
    Reply(Box<OnMessage>),
    Typed {
        run: Box<OnTyped>,
        run_one_way: Option<Box<OnOneWay>>,
        /// Of its argument and result.
        types: TypeId,
        is_async: bool,
    },
    /// Stands for the methods of all objects, which are not known at the start.
    Methods,
}

/// A handler's name. The hash is made at compile time, so that sending compares no text.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Name {
    hash: u64,
    role: &'static str,
    text: &'static str,
}

impl Name {
    pub const fn new(role: &'static str, text: &'static str) -> Self {
        /// FNV-1a.
        const fn absorb(mut hash: u64, mut bytes: &[u8]) -> u64 {
            while let [first, rest @ ..] = bytes {
                (hash, bytes) = ((hash ^ *first as u64).wrapping_mul(0x100_0000_01b3), rest);
            }
            hash
        }
        Self {
            hash: absorb(
                absorb(0xcbf2_9ce4_8422_2325, role.as_bytes()),
                text.as_bytes(),
            ),
            role,
            text,
        }
    }

    /// A failure of this handler brings its method's name instead.
    const METHODS: Self = Self::new("an object's method", "");

    pub fn hash(&self) -> u64 {
        self.hash
    }

    pub fn text(&self) -> &'static str {
        self.text
    }
}

impl std::fmt::Display for Name {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} `{}`", self.role, self.text)
    }
}

pub(crate) struct Handlers {
    /// In order of their names' hashes. A handler's place is its number.
    all: Vec<(Name, Handler)>,
    /// By the low bits of a hash: the handler that most likely has it. Every send looks here.
    guesses: [(u64, u16); GUESSES],
    /// The names of methods, which have the numbers after those. Only this rank knows them.
    interned: Mutex<Vec<Name>>,
}

impl Handlers {
    pub fn new(mut all: Vec<(Name, Handler)>) -> Result<Self> {
        error::check_size("handlers", all.len(), u16::MAX.into())?;
        all.sort_by_key(|(name, _)| name.hash);
        if let Some(pair) = all.windows(2).find(|pair| pair[0].0.hash == pair[1].0.hash) {
            return Err(Error::Invalid(format!("{} has two handlers", pair[0].0)));
        }
        // An empty place holds a hash that cannot map to it.
        let mut guesses = std::array::from_fn(|place| (place as u64 + 1, 0));
        for (code, (name, _)) in all.iter().enumerate() {
            guesses[name.hash as usize % GUESSES] = (name.hash, code as u16);
        }
        all.push((Name::METHODS, Handler::Methods));
        let interned = Mutex::default();
        Ok(Self {
            all,
            guesses,
            interned,
        })
    }

    pub fn count(&self) -> usize {
        self.all.len()
    }

    pub fn name(&self, code: u16) -> Name {
        match usize::from(code).checked_sub(self.all.len()) {
            Some(place) => locked(&self.interned)[place],
            None => self.all[usize::from(code)].0,
        }
    }

    /// The program's own, in order of their names' hashes.
    fn registered(&self) -> &[(Name, Handler)] {
        &self.all[..self.all.len() - 1]
    }

    /// The number that messages for methods carry.
    pub fn method_code(&self) -> u16 {
        self.registered().len() as u16
    }

    /// A number for a method's name. Once they run out, further methods share one.
    pub fn intern(&self, name: Name) -> u16 {
        let mut interned = locked(&self.interned);
        let place = (interned.iter().position(|it| *it == name)).unwrap_or(interned.len());
        let code = u16::try_from(self.all.len() + place);
        if place == interned.len() && code.is_ok() {
            interned.push(name);
        }
        code.unwrap_or(self.method_code())
    }

    pub fn names(&self) -> Vec<String> {
        self.registered()
            .iter()
            .map(|(name, _)| name.to_string())
            .collect()
    }

    /// As [`Self::code`], if that needs no search.
    #[inline(always)]
    pub fn likely_code(&self, name: &Name) -> Option<u16> {
        let (hash, code) = self.guesses[name.hash as usize % GUESSES];
        (hash == name.hash).then_some(code)
    }

    #[inline]
    pub fn code(&self, name: &Name) -> Result<u16> {
        if let Some(code) = self.likely_code(name) {
            return Ok(code);
        }
        match self
            .registered()
            .binary_search_by_key(&name.hash, |(name, _)| name.hash)
        {
            Ok(place) => Ok(place as u16),
            Err(_) => Err(Self::missing(name)),
        }
    }

    #[cold]
    fn missing(name: &Name) -> Error {
        Error::Invalid(format!(
            "{name} has no handler; every rank registers one before it starts"
        ))
    }

    #[inline]
    pub fn get(&self, code: u16) -> Option<&Handler> {
        self.all.get(usize::from(code)).map(|(_, handler)| handler)
    }

    /// What a lane must know of each, by its number.
    pub fn kinds(&self) -> Arc<[(&'static str, HandlerKind)]> {
        let kind = |handler: &Handler| match handler {
            Handler::Request(_) => HandlerKind::Request,
            Handler::Reply(_) => HandlerKind::Reply,
            Handler::Typed { .. } | Handler::Methods => HandlerKind::Typed,
        };
        (self
            .all
            .iter()
            .map(|(name, handler)| (name.text, kind(handler))))
        .collect()
    }

    pub fn failure(&self, code: u16, rank: usize, cause: String) -> Error {
        error::handler(rank, self.name(code).text.into(), cause)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_name_finds_its_own_handler_among_more_than_there_are_guesses() {
        let name = |number: usize| Name::new("reply", number.to_string().leak());
        for count in [0, 1, 4 * GUESSES] {
            let entry = |number| (name(number), Handler::Reply(Box::new(|_, _, _| {})));
            let handlers = Handlers::new((0..count).map(entry).collect()).unwrap();
            for number in 0..count + GUESSES {
                let found = handlers.code(&name(number)).ok();
                let found = found.map(|code| handlers.all[usize::from(code)].0);
                assert_eq!(found, (number < count).then(|| name(number)));
            }
        }
    }
}
