//! Breadth-first search with no levels. A vertex whose distance improves offers one more to its
//! neighbours, from inside the mailbox's handler, and `finish` finds when no offer is left.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use farside::{Job, Mailbox, Result};

const VERTICES: u32 = 50_000;

/// A vertex, and a distance at which it can be reached.
type Offer = [u32; 2];

fn neighbours(vertex: u32) -> [u32; 3] {
    [2 * vertex + 1, 3 * vertex + 2, 7 * vertex + 5].map(|it| it % VERTICES)
}

fn on_one_rank() -> Vec<u32> {
    let (mut distances, mut queue) = (vec![u32::MAX; VERTICES as usize], VecDeque::from([[0, 0]]));
    while let Some([vertex, distance]) = queue.pop_front() {
        if distance < distances[vertex as usize] {
            distances[vertex as usize] = distance;
            queue.extend(neighbours(vertex).map(|next| [next, distance + 1]));
        }
    }
    distances
}

pub(crate) fn main() -> Result<()> {
    let job = Job::builder().start()?;
    // Vertex v is on rank v % size, at place v / size.
    let size = job.size();
    let own = (job.rank()..VERTICES as usize).step_by(size);
    let distances: Arc<[AtomicU32]> = own.clone().map(|_| AtomicU32::new(u32::MAX)).collect();

    let best = distances.clone();
    let relax = move |mailbox: &mut Mailbox<Offer>, _sender, offers: &[Offer]| {
        for &[vertex, distance] in offers {
            if best[vertex as usize / size].fetch_min(distance, Relaxed) > distance {
                for next in neighbours(vertex) {
                    drop(mailbox.push(next as usize % size, [next, distance + 1]));
                }
            }
        }
    };
    let mut mailbox = Mailbox::new(&job.world(), relax).wait()?;
    if job.rank() == 0 {
        mailbox.push(0, [0, 0]).wait()?;
    }
    mailbox.finish().wait()?;

    let expected = on_one_rank();
    assert!(
        own.map(|vertex| expected[vertex])
            .eq(distances.iter().map(|it| it.load(Relaxed)))
    );
    if job.rank() == 0 {
        println!("the distances of {VERTICES} vertices match a serial search");
    }
    job.finish().wait()
}
