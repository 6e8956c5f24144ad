//! What all members of a collective must agree on.

use std::fmt;

use super::wire::digest;
use crate::lane::{OperationInfo, Site, Verb};

#[derive(Clone, Copy)]
pub(crate) struct Signature {
    call: &'static str,
    /// The type's name and size.
    element: Option<(&'static str, usize)>,
    count: Option<usize>,
    root: Option<usize>,
    reduction: Option<&'static str>,
    /// Something else that members must agree on, by its kind and a number.
    subject: Option<(&'static str, u64)>,
    /// With the line that entered it and the bytes that it holds here, on which members need not agree.
    operation: OperationInfo,
}

impl Signature {
    #[inline(always)]
    #[track_caller]
    pub fn new(call: &'static str) -> Self {
        Self {
            call,
            element: None,
            count: None,
            root: None,
            reduction: None,
            subject: None,
            operation: OperationInfo::new(Verb::Promised, 0),
        }
    }

    pub fn holding(mut self, bytes: usize) -> Self {
        self.operation.bytes = bytes;
        self
    }

    pub fn operation(&self) -> OperationInfo {
        self.operation
    }

    pub fn site(&self) -> Site {
        self.operation.site
    }

    pub fn of<T>(mut self) -> Self {
        self.element = Some((std::any::type_name::<T>(), size_of::<T>()));
        self
    }

    pub fn count(mut self, count: usize) -> Self {
        self.count = Some(count);
        self
    }

    pub fn root(mut self, root: usize) -> Self {
        self.root = Some(root);
        self
    }

    pub fn reduction(mut self, name: &'static str) -> Self {
        self.reduction = Some(name);
        self
    }

    pub fn subject(mut self, kind: &'static str, number: u64) -> Self {
        self.subject = Some((kind, number));
        self
    }

    /// Stands for the signature in every message; the text travels only after a mismatch.
    #[inline(always)]
    pub fn fingerprint(&self) -> u64 {
        let text = |text: &str| {
            let word = |bytes: &[u8]| bytes.iter().fold(0, |word, &b| word << 8 | u64::from(b));
            digest(text.as_bytes().chunks(8).map(word))
        };
        let (element, size) = self.element.unwrap_or_default();
        digest([
            text(self.call),
            text(element),
            text(self.reduction.unwrap_or_default()),
            size as u64,
            self.count.unwrap_or_default() as u64,
            self.root.unwrap_or_default() as u64,
            self.subject.unwrap_or_default().1,
        ])
    }
}

impl fmt::Display for Signature {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.call)?;
        match (self.element, self.count) {
            (Some((name, _)), Some(count)) => write!(f, " of {count} x {name}")?,
            (Some((name, _)), None) => write!(f, " of {name}")?,
            (None, _) => {}
        }
        if let Some(reduction) = self.reduction {
            write!(f, " by {reduction}")?;
        }
        if let Some(root) = self.root {
            write!(f, " with root {root}")?;
        }
        if let Some((kind, number)) = self.subject {
            write!(f, " {kind} {number}")?;
        }
        Ok(())
    }
}
