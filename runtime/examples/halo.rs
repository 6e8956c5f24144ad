//! Heat spreads over a torus that is cut into one band of rows per rank. At each step a rank puts
//! its edge rows into its neighbours' halos, and works on its inner rows while they travel.
//!
//! ```text
//! FARSIDE_RANKS=4 cargo run --release -p farside --example halo
//! ```

use farside::{Job, Result};

const COLUMNS: usize = 64;
const ROWS_PER_RANK: usize = 16;
const STEPS: usize = 50;

type Row = [f64; COLUMNS];

const ABOVE: usize = 0;
const BELOW: usize = 1;

fn initial_row(row: usize) -> Row {
    std::array::from_fn(|column| ((row * 31 + column * 17) % 101) as f64)
}

fn relax(above: &Row, row: &Row, below: &Row) -> Row {
    std::array::from_fn(|column| {
        let (left, right) = ((column + COLUMNS - 1) % COLUMNS, (column + 1) % COLUMNS);
        (above[column] + below[column] + row[left] + row[right] + row[column]) / 5.0
    })
}

fn in_parallel(job: &Job) -> Result<Vec<Row>> {
    // Steps alternate between two pairs of halos. A neighbour can be at most one step ahead, so it
    // never overwrites a row that is still to be read.
    let halos = job.alloc::<Row>(4).wait()?;
    let arrivals = job.alloc::<u64>(4).wait()?;
    let upper = halos.at((job.rank() + job.size() - 1) % job.size());
    let lower = halos.at((job.rank() + 1) % job.size());

    let rows = (job.rank() * ROWS_PER_RANK..).take(ROWS_PER_RANK);
    let mut band: Vec<Row> = rows.map(initial_row).collect();
    let last = ROWS_PER_RANK - 1;
    for step in 0..STEPS {
        let (pair, uses) = (2 * (step % 2), step as u64 / 2 + 1);
        let sent = [
            upper.put_signal(pair + BELOW, &band[..1], &arrivals, pair + BELOW),
            lower.put_signal(pair + ABOVE, &band[last..], &arrivals, pair + ABOVE),
        ];
        job.flush();
        let mut next = band.clone();
        for row in 1..last {
            next[row] = relax(&band[row - 1], &band[row], &band[row + 1]);
        }

        arrivals.signalled(pair + ABOVE, uses).wait()?;
        arrivals.signalled(pair + BELOW, uses).wait()?;
        let mut halo = [[0.0; COLUMNS]; 2];
        halos.read(pair, &mut halo)?;
        next[0] = relax(&halo[ABOVE], &band[0], &band[1]);
        next[last] = relax(&band[last - 1], &band[last], &halo[BELOW]);
        band = next;
        sent.into_iter().try_for_each(|put| put.wait())?;
    }
    Ok(band)
}

fn on_one_rank(rows: usize) -> Vec<Row> {
    let mut grid: Vec<Row> = (0..rows).map(initial_row).collect();
    for _ in 0..STEPS {
        let row = |row: usize| &grid[row % rows];
        grid = (0..rows)
            .map(|at| relax(row(at + rows - 1), row(at), row(at + 1)))
            .collect();
    }
    grid
}

pub(crate) fn main() -> Result<()> {
    let job = Job::builder().start()?;
    let band = in_parallel(&job)?;
    if let Some(grid) = job.world().gather(0, &band).wait()? {
        let rows = job.size() * ROWS_PER_RANK;
        assert!(grid == on_one_rank(rows), "the bands differ from one grid");
        println!("{STEPS} steps on {rows} x {COLUMNS} cells match a serial run exactly");
    }
    job.finish().wait()
}
