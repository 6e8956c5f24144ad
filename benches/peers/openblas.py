"""Prints the name of OpenBLAS's kernels and their GFLOPS in the sgemm of two n × n matrices."""

from __future__ import annotations

import ctypes
import random
import sys
import time
from array import array

ROW_MAJOR, NO_TRANSPOSE = 101, 111


def main(n: int, repeats: int) -> None:
    blas = ctypes.CDLL("libopenblas.so.0")
    blas.openblas_get_corename.restype = ctypes.c_char_p
    row = array("f", (random.uniform(-100, 100) for _ in range(n)))
    matrices = [row * n for _ in range(3)]
    left, right, product = (ctypes.c_void_p(matrix.buffer_info()[0]) for matrix in matrices)
    layout = ROW_MAJOR, NO_TRANSPOSE, NO_TRANSPOSE
    one, zero = ctypes.c_float(1), ctypes.c_float(0)

    def multiply() -> float:
        began = time.perf_counter()
        blas.cblas_sgemm(*layout, n, n, n, one, left, n, right, n, zero, product, n)
        return time.perf_counter() - began

    multiply()
    seconds = sum(multiply() for _ in range(repeats)) / repeats
    print(blas.openblas_get_corename().decode(), 2 * n**3 / seconds / 1e9)


if __name__ == "__main__":
    main(int(sys.argv[1]), int(sys.argv[2]))
