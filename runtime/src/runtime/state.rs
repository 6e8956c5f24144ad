//! Values that a program shares with its handlers, one of each type.

use std::any::{Any, type_name};
use std::sync::OnceLock;

use crate::{Error, Result};

/// A list that only grows, so that readers take no lock.
#[derive(Default)]
pub(crate) struct States(OnceLock<Box<(Box<dyn Any + Send + Sync>, States)>>);

impl States {
    pub fn set<T: Send + Sync + 'static>(&self, value: T) -> Result<()> {
        let (mut value, mut list) = (Some(value), self);
        loop {
            let add = || {
                Box::new((
                    Box::new(value.take().expect("it is added once")) as _,
                    Self::default(),
                ))
            };
            let (held, rest) = &**list.0.get_or_init(add);
            match value {
                None => return Ok(()),
                Some(_) if held.is::<T>() => {
                    return Err(Error::Invalid(format!(
                        "the job already has a `{}`",
                        type_name::<T>()
                    )));
                }
                Some(_) => list = rest,
            }
        }
    }

    #[inline]
    pub fn get<T: 'static>(&self) -> Option<&T> {
        std::iter::successors(self.0.get(), |node| node.1.0.get())
            .find_map(|node| node.0.downcast_ref())
    }
}
