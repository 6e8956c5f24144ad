//! The reductions of each type.
#![allow(unsafe_code)]

use std::ops::{Add, BitAnd, BitOr, BitXor, Mul, Sub};

use bytemuck::{Pod, Zeroable};
use farside::{Reducible, Reduction};

pub trait Arithmetic: Sized {
    fn sum_reduction() -> Reduction<Self>;
    fn prod_reduction() -> Reduction<Self>;
}

pub trait Ordered: Sized {
    fn min_reduction() -> Reduction<Self>;
    fn max_reduction() -> Reduction<Self>;
}

pub trait Bitwise:
    Reducible + BitAnd<Output = Self> + BitOr<Output = Self> + BitXor<Output = Self>
{
    fn and_reduction() -> Reduction<Self> {
        Reduction::and()
    }

    fn or_reduction() -> Reduction<Self> {
        Reduction::or()
    }

    fn xor_reduction() -> Reduction<Self> {
        Reduction::xor()
    }
}

impl<T: Reducible + BitAnd<Output = T> + BitOr<Output = T> + BitXor<Output = T>> Bitwise for T {}

impl<T: Reducible> Arithmetic for T {
    fn sum_reduction() -> Reduction<Self> {
        Reduction::sum()
    }

    fn prod_reduction() -> Reduction<Self> {
        Reduction::product()
    }
}

impl<T: Reducible> Ordered for T {
    fn min_reduction() -> Reduction<Self> {
        Reduction::min()
    }

    fn max_reduction() -> Reduction<Self> {
        Reduction::max()
    }
}

/// The real part, and the imaginary one.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(transparent)]
pub struct Complex<T>([T; 2]);

impl<T: Pod + Add<Output = T> + Sub<Output = T> + Mul<Output = T>> Arithmetic for Complex<T> {
    fn sum_reduction() -> Reduction<Self> {
        Reduction::with(|Self([a, b]), Self([c, d])| Self([a + c, b + d]))
    }

    fn prod_reduction() -> Reduction<Self> {
        Reduction::with(|Self([a, b]), Self([c, d])| Self([a * c - b * d, a * d + b * c]))
    }
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(transparent)]
pub struct LongDouble([u8; 16]);

// SAFETY: `long_double.c` defines them so, and they touch only the 16 bytes of each.
unsafe extern "C" {
    safe fn farside_long_double_sum(left: &mut LongDouble, right: &LongDouble);
    safe fn farside_long_double_product(left: &mut LongDouble, right: &LongDouble);
    safe fn farside_long_double_min(left: &mut LongDouble, right: &LongDouble);
    safe fn farside_long_double_max(left: &mut LongDouble, right: &LongDouble);
}

fn in_c(combine: extern "C" fn(&mut LongDouble, &LongDouble)) -> Reduction<LongDouble> {
    Reduction::with(move |mut left, right| {
        combine(&mut left, &right);
        left
    })
}

impl Arithmetic for LongDouble {
    fn sum_reduction() -> Reduction<Self> {
        in_c(farside_long_double_sum)
    }

    fn prod_reduction() -> Reduction<Self> {
        in_c(farside_long_double_product)
    }
}

impl Ordered for LongDouble {
    fn min_reduction() -> Reduction<Self> {
        in_c(farside_long_double_min)
    }

    fn max_reduction() -> Reduction<Self> {
        in_c(farside_long_double_max)
    }
}
