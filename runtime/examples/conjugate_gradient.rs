//! Solves Poisson's equation on a grid that is cut into a band of rows for each rank. The solution is
//! computed in place in a segment. A band's edge rows travel while its inner rows are worked on.

use farside::{Job, Reduction, Result, Segment, UniqueSegment};

const ABOVE: usize = 0;
const BELOW: usize = 1;

/// Applies the five-point Laplacian to one row, and gives the result's product with that row.
fn laplacian(out: &mut [f64], [above, row, below]: [&[f64]; 3]) -> f64 {
    let last = row.len() - 1;
    let (above, below, out) = (&above[..=last], &below[..=last], &mut out[..=last]);
    for at in 1..last {
        out[at] = 4.0 * row[at] - above[at] - below[at] - row[at - 1] - row[at + 1];
    }
    for (at, beside) in [(0, 1), (last, last - 1)] {
        out[at] = 4.0 * row[at] - above[at] - below[at] - row[beside];
    }
    dot(out, row)
}

fn dot(left: &[f64], right: &[f64]) -> f64 {
    left.iter().zip(right).map(|(a, b)| a * b).sum()
}

/// Takes `steps` from `x` = 0 towards the solution for `b`, in rows of `width`.
pub(crate) fn solve(job: &Job, x: &mut [f64], b: &[f64], width: usize, steps: u64) -> Result<()> {
    let sum = |part| {
        job.world()
            .all_reduce(&[part], Reduction::sum())
            .wait()
            .map(|it| it[0])
    };
    let (halos, arrivals): (Segment<f64>, _) = (job.alloc(2 * width).wait()?, job.alloc(2).wait()?);
    let (rank, rows) = (job.rank(), b.len() / width);
    let neighbours = [
        rank.checked_sub(1),
        Some(rank + 1).filter(|&it| it < job.size()),
    ];
    let (mut r, mut p, mut q) = (b.to_vec(), b.to_vec(), vec![0.0; b.len()]);
    let (mut halo, mut residual) = (vec![0.0; 2 * width], sum(dot(b, b))?);
    for step in 1..=steps {
        let row = |nth: usize| &p[nth * width..][..width];
        for (side, edge, theirs) in [(ABOVE, 0, BELOW), (BELOW, rows - 1, ABOVE)] {
            // The last step's sums show that the neighbour has read the row before.
            let put = |to| {
                halos
                    .at(to)
                    .put_signal(theirs * width, row(edge), &arrivals, theirs)
            };
            drop(neighbours[side].map(put));
        }
        let mut apply =
            |nth: usize, above, below| laplacian(&mut q[nth * width..], [above, row(nth), below]);
        let inner: f64 = (1..rows - 1)
            .map(|nth| apply(nth, row(nth - 1), row(nth + 1)))
            .sum();
        for side in [ABOVE, BELOW]
            .into_iter()
            .filter(|&it| neighbours[it].is_some())
        {
            arrivals.signalled(side, step).wait()?;
        }
        halos.read(0, &mut halo)?;
        let edges =
            apply(0, &halo[..width], row(1)) + apply(rows - 1, row(rows - 2), &halo[width..]);

        let alpha = residual / sum(inner + edges)?;
        x.iter_mut().zip(&p).for_each(|(x, p)| *x += alpha * p);
        r.iter_mut().zip(&q).for_each(|(r, q)| *r -= alpha * q);
        let earlier = std::mem::replace(&mut residual, sum(dot(&r, &r))?);
        p.iter_mut()
            .zip(&r)
            .for_each(|(p, r)| *p = r + residual / earlier * *p);
    }
    job.world()
        .release(halos)
        .wait()
        .and(job.world().release(arrivals).wait())
}

pub(crate) fn main() -> Result<()> {
    let (job, width, band) = (Job::builder().start()?, 32, 32 * 8);
    let mut x = UniqueSegment::new(&job.world(), band)
        .wait()?
        .into_local()
        .wait()?;
    solve(
        &job,
        &mut x,
        &vec![1.0; band],
        width,
        60 + 10 * job.size() as u64,
    )?;

    // Once it is shared again, any rank can read all of it, and try the equation.
    let (x, mut grid) = (x.into_shared().wait()?, vec![0.0; width]);
    for rank in 0..job.size() {
        grid.extend(x.at(rank).get(0, band).wait()?);
    }
    grid.extend(vec![0.0; width]);
    for rows in grid.chunks(width).collect::<Vec<_>>().windows(3) {
        let mut out = vec![0.0; width];
        laplacian(&mut out, [rows[0], rows[1], rows[2]]);
        assert!(out.iter().all(|it| (it - 1.0).abs() < 1e-6), "{out:?}");
    }
    job.finish().wait()
}
