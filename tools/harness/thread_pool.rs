//! Threads that last the whole run, so that each keeps its lane and its core.

use std::{
    io,
    sync::{Arc, mpsc},
    thread,
};

type Closure = Box<dyn FnOnce() + Send>;

/// Its threads sleep between calls. They are not joined: a failure may leave some in their work.
pub struct ThreadPool(Vec<mpsc::Sender<Closure>>);

impl ThreadPool {
    /// Starts a thread for each name. They are indexed in that order, from 0.
    pub fn new(names: impl Iterator<Item = String>) -> io::Result<Self> {
        let spawn = |name| {
            let (sender, receiver) = mpsc::channel::<Closure>();
            let thread = thread::Builder::new().name(name);
            thread.spawn(move || receiver.into_iter().for_each(|work| work()))?;
            Ok(sender)
        };
        names.map(spawn).collect::<io::Result<_>>().map(Self)
    }

    /// Starts `work` on these threads, giving each its index. The iterator waits for their results,
    /// in the order in which they finish, and panics if a thread has.
    pub fn start<T, F, I>(&self, threads: I, work: F) -> impl Iterator<Item = T> + use<T, F, I>
    where
        T: Send + 'static,
        F: Fn(usize) -> T + Send + Sync + 'static,
        I: ExactSizeIterator<Item = usize>,
    {
        let (work, (sender, receiver), count) = (Arc::new(work), mpsc::channel(), threads.len());
        for index in threads {
            let (work, sender) = (Arc::clone(&work), sender.clone());
            // A thread that is gone shows as a missing result.
            let _ = self.0[index].send(Box::new(move || drop(sender.send(work(index)))));
        }
        (0..count).map(move |_| receiver.recv().expect("a thread of the pool panicked"))
    }

    /// Runs `work` on the caller as number 0, and at the same time on all threads as 1 and up.
    pub fn run_with_caller<T: Send + 'static, E: Send + 'static>(
        &self,
        work: impl Fn(usize) -> Result<T, E> + Send + Sync + 'static,
    ) -> Result<Vec<T>, E> {
        let work = Arc::new(work);
        let theirs = Arc::clone(&work);
        let others = self.start(0..self.0.len(), move |index| theirs(index + 1));
        // All must have finished before an error is returned.
        let outcomes = Vec::from_iter([work(0)].into_iter().chain(others));
        outcomes.into_iter().collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pool() -> ThreadPool {
        ThreadPool::new(["a", "b"].into_iter().map(String::from)).unwrap()
    }

    #[test]
    fn a_number_stays_with_its_thread() {
        let pool = pool();
        let name = |number| Ok::<_, ()>((number, thread::current().name().unwrap().to_owned()));
        let mut names = pool.run_with_caller(name).unwrap();
        names.sort();
        assert_eq!(names[0].1, thread::current().name().unwrap());
        assert_eq!(names[1..], [(1, "a".into()), (2, "b".into())]);
        assert_eq!(
            Vec::from_iter(pool.start(1..2, name)),
            [Ok((1, "b".into()))]
        );
    }

    #[test]
    #[should_panic(expected = "a thread of the pool panicked")]
    fn a_panic_reaches_the_caller() {
        pool()
            .start(0..2, |index| assert_eq!(index, 0))
            .for_each(drop);
    }
}
