//! The two matrix problems and their file tools.

use crate::{ONCE, Workdir, column};

/// Small whole numbers, whose product is exact in f32.
fn whole_numbers(rows: usize, columns: usize, random: &mut fastrand::Rng) -> Vec<Vec<i32>> {
    let row = |_| (0..columns).map(|_| random.i32(-100..100)).collect();
    (0..rows).map(row).collect()
}

fn binary(matrix: &[Vec<i32>]) -> Vec<u8> {
    let header = [matrix.len(), matrix[0].len()].map(|side| (side as u64).to_le_bytes());
    let values = matrix
        .iter()
        .flatten()
        .flat_map(|&value| (value as f32).to_le_bytes());
    header.concat().into_iter().chain(values).collect()
}

/// Solves a product of this shape with each set of flags, and compares every byte.
#[track_caller]
pub fn assert_exact(dir: &Workdir, [rows, depth, columns]: [usize; 3], each: &[&str]) {
    let random = &mut fastrand::Rng::with_seed(2);
    let (left, right) = (
        whole_numbers(rows, depth, random),
        whole_numbers(depth, columns, random),
    );
    let element = |row: &[i32], at: usize| row.iter().zip(&right).map(|(a, b)| a * b[at]).sum();
    let row = |row: &Vec<i32>| (0..columns).map(|at| element(row, at)).collect();
    let product = binary(&left.iter().map(row).collect::<Vec<_>>());
    dir.write("pair.bin", [binary(&left), binary(&right)].concat());
    for flags in each {
        dir.write("product.bin", "");
        dir.stdout(&format!(
            "-i pair.bin -o product.bin -n 1 --rating-time 1ms {flags}"
        ));
        assert!(dir.read("product.bin") == product, "{flags}");
    }
}

#[test]
fn products_are_exact_however_they_are_shared() {
    let ways = [
        "--threads 1",
        "--ranks 3 --threads 2 --shm",
        "--ranks 2",
        "--ranks 2 --shm --split equal --no-rebalance",
        "-c matrix_online --ranks 3 --threads 1",
        "-c matrix_online --ranks 2 --shm -s row-wise --mpi_thread_multiple",
    ];
    assert_exact(&Workdir::new(), [333, 19, 270], &ways);
    let strict = Workdir::new().set("FARSIDE_STRICT", "1");
    assert_exact(&strict, [130, 70, 65], &["--ranks 2"]);
}

#[test]
fn products_smaller_than_the_job_are_exact() {
    for shape in [[1, 1, 1], [1, 300, 2], [70, 1, 1]] {
        assert_exact(
            &Workdir::new(),
            shape,
            &["--ranks 3 --shm", "--ranks 3 --shm -c matrix_online"],
        );
    }
}

#[test]
fn every_flop_is_done_once_and_on_demand_needs_no_rating() {
    let sizes = "--left_rows 400 --common_rows_columns 30 --right_columns 300";
    let result = Workdir::new().result(&format!("-c matrix_online --ranks 3 --shm {sizes} {ONCE}"));
    let figure = |name: &str| result["summary"][name].as_f64().unwrap();
    assert_eq!(
        (figure("rate") * figure("mean_us") / 1e6).round(),
        2.0 * 400.0 * 30.0 * 300.0
    );
    assert_eq!(column::<Option<f64>>(&result, "rating"), [None; 3]);
}

#[test]
fn the_tools_make_convert_and_verify() {
    let dir = Workdir::new();
    dir.write("pair.txt", "1 2\n1 2.5\n2 2\n3 4\n5 6\n");
    assert_eq!(dir.answer("-i pair.txt"), "1 2\n15.5 19\n");
    dir.stdout("matrixtool text2bin pair.txt pair.bin");
    assert_eq!(
        dir.stdout("matrixtool bin2text pair.bin -"),
        dir.text("pair.txt")
    );
    dir.write("wrong.txt", "1 2\n15.5 18\n");
    let verdict = dir.complaint("matrixtool verify pair.bin wrong.txt", 1);
    assert!(verdict.contains("row 0, column 1 of the product is 18, not 19"));

    dir.stdout("matrixtool generate_pair 7 5 3 random.bin --seed 4");
    assert_eq!(dir.read("random.bin").len(), 2 * 16 + 4 * (35 + 15));
    dir.stdout("-i random.bin -o product.bin");
    dir.stdout("matrixtool verify random.bin product.bin");
}

#[test]
fn bad_matrices_are_refused_with_the_cause() {
    let dir = Workdir::new();
    dir.stdout("matrixtool generate 2 3 one.bin");
    let one = dir.read("one.bin");
    let not_a_number = [&binary(&[vec![0]])[..16], &f32::NAN.to_le_bytes()].concat();
    for (contents, cause) in [
        (
            one.clone(),
            "bad.bin: a product needs two matrices, and the file holds 1",
        ),
        (
            one.repeat(2),
            "the first matrix is 2 × 3 and the second 2 × 3",
        ),
        (
            one.repeat(2)[..70].to_vec(),
            "matrix 2: the header claims 2 × 3 values",
        ),
        (not_a_number.repeat(2), "NaN in row 0, column 0"),
    ] {
        dir.write("bad.bin", contents);
        dir.assert_refused("-i bad.bin -o kept --ranks 2 --shm", cause);
    }
    assert!(!dir.folder.path().join("kept").exists());
    dir.assert_refused("-i absent.bin", "cannot read absent.bin");
    dir.assert_refused(
        "--left_rows 100000 --right_columns 100000",
        "over the limit",
    );
    dir.assert_refused("matrixtool generate 0 3 none.bin", "no elements");
}
