//! Questions about the job, its memory and the library.

use std::ffi::{c_char, c_int};
use std::ptr::null_mut;

use crate::environment::{NAME, VERSION};
use crate::exit::OrFail;
use crate::handles::{Handle, INVALID};
use crate::pe::Pe;
use crate::pointers::give;

#[inline]
#[track_caller]
pub fn my_pe() -> c_int {
    Pe::get().number()
}

#[inline]
#[track_caller]
pub fn n_pes() -> c_int {
    Pe::get().count()
}

#[track_caller]
pub fn pe_accessible(pe: c_int) -> c_int {
    ((0..n_pes()).contains(&pe) && Pe::get().job().failure(pe as usize).is_none()).into()
}

#[track_caller]
pub fn addr_accessible(address: *const u8, pe: c_int) -> c_int {
    let symmetric = Pe::get().symmetric();
    pe_accessible(pe)
        & c_int::from(symmetric.find(address, 1).is_some() || symmetric.is_constant(address, 1))
}

#[track_caller]
pub fn team_ptr(team: Handle, dest: *const u8, pe: c_int) -> *mut u8 {
    let own = Pe::get();
    if team == INVALID {
        return null_mut();
    }
    let rank = own.team(team).team.members().get(pe as usize);
    match (rank, own.symmetric().find(dest, 1)) {
        (Some(&rank), Some(object)) => {
            let (part, offset) = object.on(rank);
            (part.as_ptr().or_fail()).map_or(null_mut(), |start| start.wrapping_add(offset))
        }
        (Some(_), None) if own.symmetric().is_constant(dest, 1) => dest.cast_mut(),
        _ => null_mut(),
    }
}

#[track_caller]
pub unsafe fn version(major: *mut c_int, minor: *mut c_int) {
    // SAFETY: see the module.
    unsafe {
        give("major", major, &VERSION[..1]);
        give("minor", minor, &VERSION[1..]);
    }
}

#[track_caller]
pub unsafe fn name(name: *mut c_char) {
    // SAFETY: see the module. It is far shorter than `SHMEM_MAX_NAME_LEN`.
    unsafe { give("name", name.cast(), format!("{NAME}\0").as_bytes()) }
}
