//! Collectives in place, with counts, and scans, at lengths that take each way of moving data.

use farside::{Error, Group, Job, Reduction, Team};

use crate::support::{Checked, TOKIO, assert_fails, assert_same, behaviours, noise};

behaviours![
    collectives_in_place_give_their_vector_back,
    blocks_may_differ_in_length,
    scans_and_reduce_scatter_keep_the_order_of_ranks,
    many_large_collectives_run_at_once,
    a_wrong_size_fails_on_every_member_and_spares_the_buffer,
];

/// In a wave, in packets, and in several writes or slots.
const LENGTHS: [usize; 4] = [0, 9, 70_001, 700_003];

fn reversed(job: &Job) -> Checked<Team> {
    Ok(job.world().split(0, job.size() - job.rank()).wait()?)
}

fn collectives_in_place_give_their_vector_back(job: &Job) -> Checked {
    let team = reversed(job)?;
    let (rank, size) = (team.rank(), team.size());
    for len in LENGTHS {
        let buffer = noise(rank, len).to_vec();
        let address = buffer.as_ptr();
        let buffer = team.broadcast_in_place(size - 1, buffer).wait()?;
        assert_same(&buffer, noise(size - 1, len));
        let buffer = team.all_reduce_in_place(buffer, Reduction::sum()).wait()?;
        assert!(
            noise(size - 1, len)
                .iter()
                .map(|it| it.wrapping_mul(size as u8))
                .eq(buffer.iter().copied())
        );
        assert_eq!(buffer.as_ptr(), address);

        let block = len / 2;
        let from_all = |seed: &dyn Fn(usize) -> usize| {
            (0..size)
                .flat_map(|it| noise(seed(it), block))
                .copied()
                .collect::<Vec<_>>()
        };
        let gathered = team.all_gather_in_place(from_all(&|_| rank)).wait()?;
        assert_same(&gathered, &from_all(&|from| from));
        let swapped = team
            .all_to_all_in_place(from_all(&|to| rank * size + to))
            .wait()?;
        assert_same(&swapped, &from_all(&|from| from * size + rank));
    }
    Ok(())
}

fn blocks_may_differ_in_length(job: &Job) -> Checked {
    let team = reversed(job)?;
    let (rank, size, root) = (team.rank(), team.size(), team.size() / 2);
    for len in LENGTHS {
        let block =
            |from: usize, to: usize| noise(from * size + to, len * ((from + 2 * to + 1) % 3) / 4);
        let joined = |blocks: Vec<&[u8]>| {
            (
                blocks.concat(),
                blocks.iter().map(|it| it.len()).collect::<Vec<_>>(),
            )
        };
        let row = joined((0..size).map(|to| block(rank, to)).collect());
        let column = |to| joined((0..size).map(|from| block(from, to)).collect());
        assert!(team.all_to_all_v(&row.0, &row.1).wait()? == column(rank));
        assert!(team.all_gather_v(block(rank, 0)).wait()? == column(0));
        assert!(team.gather_v(root, block(rank, 1)).wait()? == (rank == root).then(|| column(1)));
        assert_same(
            &team.scatter_v(root, row.0, &row.1).wait()?,
            block(root, rank),
        );
    }
    Ok(())
}

fn scans_and_reduce_scatter_keep_the_order_of_ranks(job: &Job) -> Checked {
    // The first rank's value and the last's: associative, and not commutative.
    let ends = || Reduction::with(|left: [u32; 2], right: [u32; 2]| [left[0], right[1]]);
    let team = reversed(job)?;
    let (rank, size) = (team.rank(), team.size());
    for len in [1, 5000, 40_000] {
        let up_to = |first: usize, last: usize| {
            (0..len)
                .map(|at| [first, last].map(|it| (it * len + at) as u32))
                .collect::<Vec<_>>()
        };
        let mine = up_to(rank, rank);
        assert!(team.scan(&mine, ends()).wait()? == up_to(0, rank));
        assert!(
            team.exclusive_scan(&mine, ends()).wait()?
                == rank.checked_sub(1).map(|it| up_to(0, it))
        );
        let start = |rank: usize| len * rank * rank / (size * size);
        let counts: Vec<_> = (0..size).map(|it| start(it + 1) - start(it)).collect();
        assert!(
            team.reduce_scatter(mine, &counts, ends()).wait()?
                == up_to(0, size - 1)[start(rank)..start(rank + 1)]
        );
    }
    Ok(())
}

/// Together they want more slots than there are.
fn many_large_collectives_run_at_once(job: &Job) -> Checked {
    let (team, len) = (job.world(), 600_000);
    let broadcast = |nth| team.broadcast_in_place(0, noise(nth + job.rank(), len).to_vec());
    let all: Group<_> = (0..6).map(broadcast).collect();
    for (nth, buffer) in TOKIO.block_on(all)?.iter().enumerate() {
        assert_same(buffer, noise(nth, len));
    }
    Ok(())
}

fn a_wrong_size_fails_on_every_member_and_spares_the_buffer(job: &Job) -> Checked {
    let (team, is_odd) = (job.world(), job.rank() == 0);
    let counts = vec![1 + usize::from(is_odd); job.size()];
    let wrong = team.all_to_all_v(vec![0_u8; job.size()], &counts).wait();
    assert_fails!(wrong, Error::Invalid(text) | Error::Mismatch(text) if text.contains("the counts add up to"));
    let wrong = team.scatter_v(0, &[1_u8], &[]).wait();
    assert_fails!(wrong, Error::Invalid(text) | Error::Mismatch(text) if text.contains("0 counts for"));
    for len in [1, 300_000].into_iter().filter(|_| job.size() > 1) {
        let own = len + usize::from(is_odd);
        let sum = team.all_reduce_in_place(vec![1_u32; own], Reduction::sum());
        let farside::BufferError { error, buffer, .. } =
            TOKIO.block_on(sum.await_or_recover()).unwrap_err();
        assert!(
            error
                .to_string()
                .contains(&format!("all_reduce of {} x u32", len + 1)),
            "{error}"
        );
        assert_eq!(buffer.map(|it| it.len()), Some(own));
    }
    Ok(team.barrier().wait()?)
}
