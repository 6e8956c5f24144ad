//! How a reduce combines the members' values.

use std::fmt;
use std::marker::PhantomData;
use std::ops::{BitAnd, BitOr, BitXor};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use bytemuck::{Pod, bytes_of, pod_read_unaligned};

use crate::{Result, error};

/// Where other members' values stand, in rank order, relative to those they are folded into.
#[derive(Clone, Copy)]
pub(crate) enum Side {
    Before,
    After,
}

type Fold = dyn Fn(&mut [u8], &[u8], Side) + Send + Sync;

const CUSTOM: &str = "a function of its own";

/// How [`Team::all_reduce`](crate::Team::all_reduce) and its like combine values, element by element.
///
/// ```
/// use farside::{Job, Reduction};
///
/// let job = Job::builder().start()?;
/// let world = job.world();
/// let ranks = world.all_reduce(&[1_u64], Reduction::sum()).wait()?;
/// assert_eq!(ranks, [job.size() as u64]);
///
/// // The lowest cost, and who has it.
/// let offer = [100 + job.rank() as u64, job.rank() as u64];
/// let cheaper = Reduction::with(|a: [u64; 2], b| a.min(b));
/// assert_eq!(world.all_reduce(&[offer], cheaper).wait()?, [[100, 0]]);
/// job.finish().wait()?;
/// # Ok::<(), farside::Error>(())
/// ```
#[derive(Clone)]
pub struct Reduction<T> {
    combiner: Combiner,
    element: PhantomData<fn(T) -> T>,
}

impl<T: Pod> Reduction<T> {
    /// Combines with `function`, which must be associative and the same on all members.
    ///
    /// It need not be commutative: its first argument always stands for the lower ranks. It may
    /// run on any thread that makes progress, and must not communicate or wait. If it panics,
    /// the collective fails on every member with [`Error::Handler`](crate::Error::Handler).
    pub fn with(function: impl Fn(T, T) -> T + Send + Sync + 'static) -> Self {
        Self::named(CUSTOM, false, function)
    }

    fn named(
        name: &'static str,
        is_exact: bool,
        function: impl Fn(T, T) -> T + Send + Sync + 'static,
    ) -> Self {
        let fold = move |mine: &mut [u8], others: &[u8], side| {
            let width = size_of::<T>().max(1);
            for (place, other) in mine.chunks_exact_mut(width).zip(others.chunks_exact(width)) {
                let (own, other) = (pod_read_unaligned(place), pod_read_unaligned(other));
                let combined = match side {
                    Side::Before => function(other, own),
                    Side::After => function(own, other),
                };
                place.copy_from_slice(bytes_of(&combined));
            }
        };
        Self {
            combiner: Combiner {
                name,
                width: size_of::<T>().max(1),
                is_exact,
                fold: Arc::new(fold),
            },
            element: PhantomData,
        }
    }

    pub(crate) fn combiner(&self) -> &Combiner {
        &self.combiner
    }
}

/// A reduction without its type.
#[derive(Clone)]
pub(crate) struct Combiner {
    name: &'static str,
    width: usize,
    is_exact: bool,
    fold: Arc<Fold>,
}

impl Combiner {
    /// An element's bytes; never 0, so that it can divide.
    pub(crate) fn width(&self) -> usize {
        self.width
    }

    /// Whether every order and bracketing of the values gives the same bits.
    pub(crate) fn is_exact(&self) -> bool {
        self.is_exact
    }

    #[inline]
    pub(crate) fn name(&self) -> &'static str {
        self.name
    }

    /// Whether two ranks that apply it to the same values are sure to get the same outcome.
    #[inline]
    pub(crate) fn is_repeatable(&self) -> bool {
        self.name != CUSTOM
    }

    /// Folds `others` into `mine`. A panic is blamed on the job's `rank`.
    #[inline]
    pub(crate) fn fold(
        &self,
        mine: &mut [u8],
        others: &[u8],
        side: Side,
        rank: usize,
    ) -> Result<()> {
        catch_unwind(AssertUnwindSafe(|| (self.fold)(mine, others, side))).map_err(|panic| {
            let text = panic.downcast_ref::<String>().map(String::as_str);
            let text = text.or_else(|| panic.downcast_ref::<&str>().copied());
            let cause = text.unwrap_or("it panicked");
            error::handler(rank, "reduction".into(), cause.into())
        })
    }
}

impl<T: Reducible> Reduction<T> {
    pub(crate) const IS_OF_INTEGERS: bool = T::IS_EXACT;

    /// The sum. Integers wrap around.
    pub fn sum() -> Self {
        Self::named("sum", T::IS_EXACT, T::sum)
    }

    /// The product. Integers wrap around.
    pub fn product() -> Self {
        Self::named("product", T::IS_EXACT, T::product)
    }

    /// The least value. A NaN loses to any number.
    pub fn min() -> Self {
        Self::named("min", T::IS_EXACT, T::least)
    }

    /// The greatest value. A NaN loses to any number.
    pub fn max() -> Self {
        Self::named("max", T::IS_EXACT, T::greatest)
    }
}

impl<T: Reducible + BitAnd<Output = T> + BitOr<Output = T> + BitXor<Output = T>> Reduction<T> {
    /// The bitwise and of integers.
    pub fn and() -> Self {
        Self::named("and", T::IS_EXACT, T::bitand)
    }

    /// The bitwise or of integers.
    pub fn or() -> Self {
        Self::named("or", T::IS_EXACT, T::bitor)
    }

    /// The bitwise exclusive or of integers.
    pub fn xor() -> Self {
        Self::named("xor", T::IS_EXACT, T::bitxor)
    }
}

impl<T> fmt::Debug for Reduction<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Reduction")
            .field(&self.combiner.name)
            .finish()
    }
}

/// The primitive integers and floats, which have the built-in [`Reduction`]s.
pub trait Reducible: Pod + sealed::Arithmetic {}

mod sealed {
    pub trait Arithmetic {
        const IS_EXACT: bool;
        fn sum(left: Self, right: Self) -> Self;
        fn product(left: Self, right: Self) -> Self;
        fn least(left: Self, right: Self) -> Self;
        fn greatest(left: Self, right: Self) -> Self;
    }
}

macro_rules! reducible {
    ($is_exact:literal, $sum:path, $product:path; $($number:ty)*) => {$(
        impl Reducible for $number {}

        impl sealed::Arithmetic for $number {
            const IS_EXACT: bool = $is_exact;
            #[inline]
            fn sum(left: Self, right: Self) -> Self {
                $sum(left, right)
            }
            #[inline]
            fn product(left: Self, right: Self) -> Self {
                $product(left, right)
            }
            #[inline]
            fn least(left: Self, right: Self) -> Self {
                left.min(right)
            }
            #[inline]
            fn greatest(left: Self, right: Self) -> Self {
                left.max(right)
            }
        }
    )*};
}

reducible!(true, Self::wrapping_add, Self::wrapping_mul; u8 u16 u32 u64 u128 usize i8 i16 i32 i64 i128 isize);
reducible!(false, std::ops::Add::add, std::ops::Mul::mul; f32 f64);
