//! Teams, and the active sets that came before them.

use std::ffi::c_int;

use farside::{Reduction, Team};

use super::contexts;
use crate::exit::{OrFail, fail};
use crate::handles::{Handle, INVALID};
use crate::pe::{Pe, SHARED, TeamEntry, WORLD, agree};
use crate::pointers::{give, slice};

const NUM_CONTEXTS: i64 = 1;

#[derive(Clone, Copy)]
#[repr(C)]
pub struct TeamConfig {
    num_contexts: c_int,
}

/// A new team's configuration, the mask for that, and where its handle goes.
type Wanted = (*const TeamConfig, i64, *mut Handle);

#[inline]
#[track_caller]
pub fn of_handle(team: Handle) -> &'static Team {
    &Pe::get().team(team).team
}

#[track_caller]
fn unless_invalid(team: Handle) -> Option<&'static Team> {
    match team {
        INVALID => None,
        _ => Some(of_handle(team)),
    }
}

#[track_caller]
pub fn of_active_set([start, log_stride, size]: [c_int; 3]) -> Team {
    let pe = Pe::get();
    let (own, all) = (pe.job().rank(), pe.job().size());
    if (start, log_stride, size) == (0, 0, all as c_int) {
        return of_handle(WORLD).clone();
    }
    let set =
        || format!("the active set (PE_start {start}, logPE_stride {log_stride}, PE_size {size})");
    let stride = (0..31).contains(&log_stride).then(|| 1 << log_stride);
    let Some(members) = stride.and_then(|stride| strided([start, stride, size], all)) else {
        fail(format!(
            "{} does not lie within PEs 0 to {}",
            set(),
            all - 1
        ))
    };
    if !members.contains(&own) {
        fail(format!("this PE is not in {}", set()));
    }
    pe.active_set(members)
}

/// The PEs of a triplet, if they are all different and below `limit`.
fn strided([start, stride, size]: [c_int; 3], limit: usize) -> Option<Vec<usize>> {
    let member = |nth| usize::try_from(i64::from(start) + i64::from(nth) * i64::from(stride)).ok();
    (size == 1 || size > 1 && stride != 0).then_some(())?;
    (0..size)
        .map(|nth| member(nth).filter(|&pe| pe < limit))
        .collect()
}

#[track_caller]
pub fn my_pe(team: Handle) -> c_int {
    unless_invalid(team).map_or(-1, |it| it.rank() as c_int)
}

#[track_caller]
pub fn n_pes(team: Handle) -> c_int {
    unless_invalid(team).map_or(-1, |it| it.size() as c_int)
}

#[track_caller]
pub fn translate_pe(from: Handle, pe: c_int, to: Handle) -> c_int {
    let teams = unless_invalid(from).zip(unless_invalid(to));
    let found = teams.and_then(|(from, to)| to.rank_of(*from.members().get(pe as usize)?));
    found.map_or(-1, |it| it as c_int)
}

#[track_caller]
pub unsafe fn get_config(team: Handle, mask: i64, config: *mut TeamConfig) -> c_int {
    if team == INVALID {
        return 1;
    }
    let num_contexts = Pe::get().team(team).num_contexts;
    if mask & NUM_CONTEXTS != 0 {
        // SAFETY: see the module.
        unsafe { give("config", config, &[TeamConfig { num_contexts }]) };
    }
    0
}

#[track_caller]
pub unsafe fn split_strided(parent: Handle, triplet: [c_int; 3], wanted: Wanted) -> c_int {
    let mut made = None;
    if let Some(parent) = unless_invalid(parent) {
        let [start, stride, size] = triplet.map(i64::from);
        agree(
            parent,
            [("start", start), ("stride", stride), ("size", size)],
        );
        if let Some(members) = strided(triplet, parent.size()) {
            let place = members.iter().position(|&it| it == parent.rank());
            let team = parent
                .split(place.is_some().into(), place.unwrap_or(0))
                .wait()
                .or_fail();
            made = Some((parent, [place.map(|_| team)]));
        }
    }
    // SAFETY: see the module.
    unsafe { hand_over(made, [wanted]) }
}

#[track_caller]
pub unsafe fn split_2d(parent: Handle, xrange: c_int, row: Wanted, column: Wanted) -> c_int {
    let mut made = None;
    if let Some(parent) = unless_invalid(parent) {
        agree(parent, [("xrange", xrange.into())]);
        if let Ok(width @ 1..) = usize::try_from(xrange) {
            let (x, y) = (parent.rank() % width, parent.rank() / width);
            let teams = [
                parent.split(y, x).wait().or_fail(),
                parent.split(x, y).wait().or_fail(),
            ];
            made = Some((parent, teams.map(Some)));
        }
    }
    // SAFETY: see the module.
    unsafe { hand_over(made, [row, column]) }
}

/// Gives the program the handles of the teams that this PE has joined, and returns the routine's status. It
/// fails on all members of the parent if one has no handle left.
#[track_caller]
unsafe fn hand_over<const N: usize>(
    made: Option<(&Team, [Option<Team>; N])>,
    wanted: [Wanted; N],
) -> c_int {
    let (table, mut handles, mut status) = (Pe::get().teams(), [INVALID; N], 1);
    if let Some((parent, teams)) = made {
        let mut is_full = false;
        for ((team, (config, mask, _)), handle) in teams.into_iter().zip(wanted).zip(&mut handles) {
            let Some(team) = team else { continue };
            // SAFETY: see the module.
            let config = unsafe { slice("config", config, usize::from(mask & NUM_CONTEXTS != 0)) };
            let num_contexts = config.first().map_or(0, |it| it.num_contexts);
            *handle = table
                .insert(TeamEntry { team, num_contexts })
                .unwrap_or(INVALID);
            is_full |= *handle == INVALID;
        }
        status = parent
            .all_reduce(&[c_int::from(is_full)], Reduction::max())
            .wait()
            .or_fail()[0];
    }
    for (mut handle, (_, _, target)) in handles.into_iter().zip(wanted) {
        // SAFETY: the program has not been given the handle. For `target`, see the module.
        unsafe {
            if status != 0 {
                table.remove(std::mem::replace(&mut handle, INVALID));
            }
            give("the new team's handle", target, &[handle]);
        }
    }
    status
}

#[track_caller]
pub unsafe fn destroy(team: Handle) {
    let pe = Pe::get();
    if team == WORLD || team == SHARED {
        fail("a predefined team cannot be destroyed");
    } else if unless_invalid(team).is_some() {
        for context in pe.contexts().find(|it| it.team == team) {
            // SAFETY: see the module.
            unsafe { contexts::destroy(context) };
        }
        // SAFETY: as above.
        unsafe { pe.teams().remove(team) };
    }
}
