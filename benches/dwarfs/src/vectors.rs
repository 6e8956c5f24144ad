//! The choice of vector instructions, at run time.
#![allow(unsafe_code)]

/// Runs `work`, which must be inlined, compiled for the widest vectors that this processor has.
#[inline(always)]
pub fn vectorised<R>(work: impl FnOnce() -> R) -> R {
    #[cfg(target_arch = "x86_64")]
    {
        macro_rules! run_with {
            ($($feature:tt),+) => {{
                $(#[target_feature(enable = $feature)])+
                fn compiled<R>(work: impl FnOnce() -> R) -> R {
                    work()
                }
                if $(is_x86_feature_detected!($feature))&&+ {
                    // SAFETY: the processor has every one of the features, as just detected.
                    return unsafe { compiled(work) };
                }
            }};
        }
        run_with!(
            "avx512vpopcntdq",
            "avx512bw",
            "avx512dq",
            "avx512vl",
            "popcnt"
        );
        run_with!("avx2", "popcnt");
    }
    work()
}
