//! Showing variables to a library for the length of a call.
//!
//! `setenv` would free the list that another thread's `getenv` may be reading. This publishes a new
//! list instead, and frees none.
#![allow(unsafe_code)]

use std::ffi::{CString, c_char};
use std::ptr::null_mut;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{Acquire, Release};

type Entry = *mut c_char;

unsafe extern "C" {
    static mut environ: *mut Entry;
}

fn published() -> &'static AtomicPtr<Entry> {
    // SAFETY: it is an aligned pointer that lives for ever. The C library only reads it, except in
    // `setenv` and its kin, whose callers must rule out any other thread's use of the environment.
    unsafe { AtomicPtr::from_ptr(&raw mut environ) }
}

fn entries() -> Vec<Entry> {
    let list = published().load(Acquire);
    // SAFETY: a list that is not null ends with a null entry.
    let each = (0..).map_while(|nth| (!list.is_null()).then(|| unsafe { *list.add(nth) }));
    each.take_while(|entry| !entry.is_null()).collect()
}

fn publish(mut entries: Vec<Entry>) {
    entries.push(null_mut());
    published().store(entries.leak().as_mut_ptr(), Release);
}

/// Runs `call` with those of `defaults` set that are not already. One thread at a time may call it.
pub(crate) fn with_defaults<T>(defaults: &[(&str, String)], call: impl FnOnce() -> T) -> T {
    let unset = (defaults.iter()).filter(|(name, _)| std::env::var_os(name).is_none());
    let added: Vec<Entry> = unset
        .filter_map(|(name, value)| CString::new(format!("{name}={value}")).ok())
        .map(CString::into_raw)
        .collect();
    publish([entries(), added.clone()].concat());
    let result = call();
    // What the library set for itself meanwhile stays.
    let mut kept = entries();
    kept.retain(|entry| !added.contains(entry));
    publish(kept);
    result
}

#[cfg(test)]
mod tests {
    use std::env::var;

    #[test]
    fn defaults_last_for_the_call_and_yield_to_the_user() {
        let defaults = [("FARSIDE_TEST_SHOWN", "1".into()), ("PATH", "ours".into())];
        let before: Vec<_> = std::env::vars_os().collect();
        let seen = super::with_defaults(&defaults, || defaults.each_ref().map(|it| var(it.0)));
        assert_eq!(seen, [Ok("1".into()), var("PATH")]);
        assert_eq!(std::env::vars_os().collect::<Vec<_>>(), before);
    }
}
