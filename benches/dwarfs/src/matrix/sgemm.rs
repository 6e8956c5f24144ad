//! The product of two blocks on one core.
#![allow(unsafe_code)]

use gemm_common::Parallelism;

/// `product = left · right`, all row-major and packed.
pub fn multiply(left: &[f32], right: &[f32], product: &mut [f32], shape: [usize; 3]) {
    let [rows, depth, columns] = shape;
    assert_eq!(
        [left.len(), right.len(), product.len()],
        [rows * depth, depth * columns, rows * columns]
    );
    // The kernels want a column-major result, so they are asked for the transpose: rightᵀ · leftᵀ.
    // SAFETY: the lengths were checked, and these strides reach exactly the slices' elements.
    unsafe {
        gemm_f32::gemm::f32::get_gemm_fn()(
            columns,
            rows,
            depth,
            product.as_mut_ptr(),
            columns as isize,
            1,
            false,
            right.as_ptr(),
            columns as isize,
            1,
            left.as_ptr(),
            depth as isize,
            1,
            0.0,
            1.0,
            false,
            false,
            false,
            Parallelism::None,
        );
    }
}
