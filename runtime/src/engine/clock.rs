//! The time for a spinning thread. Reading the clock costs more than polling shared memory does.

use std::cell::Cell;

use crate::os::sleep::now;

/// How many glances one reading is good for.
const GLANCES: u32 = 8;

#[derive(Default)]
pub(crate) struct Clock {
    time: Cell<u64>,
    glances_left: Cell<u32>,
}

impl Clock {
    #[inline]
    pub fn read(&self) -> u64 {
        self.time.set(now());
        self.glances_left.set(GLANCES);
        self.time.get()
    }

    /// A recent time, and whether it was read just now.
    #[inline]
    pub fn glance(&self) -> (u64, bool) {
        match self.glances_left.get() {
            0 => (self.read(), true),
            left => {
                self.glances_left.set(left - 1);
                (self.time.get(), false)
            }
        }
    }

    /// Much time may have passed.
    #[inline]
    pub fn forget(&self) {
        self.glances_left.set(0);
    }
}
