//! Contexts, fence and quiet. A context's options only promise less use, so they change nothing.

use std::ffi::c_int;

use crate::exit::{OrFail, fail};
use crate::handles::{Handle, INVALID};
use crate::pe::{Context, DEFAULT, Pe};
use crate::pointers::give;

#[track_caller]
pub unsafe fn create(team: Handle, ctx: *mut Handle) -> c_int {
    let pe = Pe::get();
    let made = match team {
        INVALID => None,
        _ => (pe.contexts()).insert(Context::new(pe.job(), team, &pe.team(team).team)),
    };
    // SAFETY: see the module.
    unsafe { give("ctx", ctx, &[made.unwrap_or(INVALID)]) };
    made.is_none().into()
}

#[track_caller]
pub unsafe fn destroy(ctx: Handle) {
    if ctx == DEFAULT {
        fail("the default context cannot be destroyed");
    }
    quiet(ctx);
    // SAFETY: see the module.
    unsafe { Pe::get().contexts().remove(ctx) };
}

#[track_caller]
pub unsafe fn get_team(ctx: Handle, team: *mut Handle) -> c_int {
    let found = if ctx == INVALID {
        INVALID
    } else {
        Pe::get().context(ctx).team
    };
    // SAFETY: see the module.
    unsafe { give("team", team, &[found]) };
    (ctx == INVALID).into()
}

#[inline]
#[track_caller]
pub fn fence(ctx: Handle) {
    if ctx != INVALID {
        Pe::get().context(ctx).rma.fence();
    }
}

#[inline]
#[track_caller]
pub fn quiet(ctx: Handle) {
    if ctx != INVALID {
        Pe::get().context(ctx).rma.quiet().or_fail();
    }
}
