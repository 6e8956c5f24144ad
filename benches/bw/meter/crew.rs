//! The threads that move data. They last the whole run, so that each keeps its lane.

use std::{
    io,
    sync::{Arc, mpsc},
    thread,
};

type Work = Box<dyn FnOnce() + Send>;

/// The calling thread and its helpers, which sleep until there is work.
pub struct Crew(Vec<mpsc::Sender<Work>>);

impl Crew {
    pub fn new(threads: usize) -> io::Result<Self> {
        let helper = |index| {
            let (sender, receiver) = mpsc::channel::<Work>();
            let thread = thread::Builder::new().name(format!("crew-{index}"));
            thread.spawn(move || receiver.into_iter().for_each(|work| work()))?;
            Ok(sender)
        };
        (1..threads)
            .map(helper)
            .collect::<io::Result<_>>()
            .map(Self)
    }

    /// Runs `work` on all threads at once, giving each its number. The caller's is 0.
    pub fn each<T: Send + 'static, E: Send + 'static>(
        &self,
        work: impl Fn(usize) -> Result<T, E> + Send + Sync + 'static,
    ) -> Result<Vec<T>, E> {
        let (work, (sender, receiver)) = (Arc::new(work), mpsc::channel());
        for (helper, index) in self.0.iter().zip(1..) {
            let (work, sender) = (Arc::clone(&work), sender.clone());
            let sent = helper.send(Box::new(move || drop(sender.send(work(index)))));
            sent.expect("a helper lives as long as its crew");
        }
        drop(sender);
        let mut outcomes = vec![work(0)];
        outcomes.extend(receiver);
        assert_eq!(outcomes.len(), self.0.len() + 1, "a helper panicked");
        outcomes.into_iter().collect()
    }
}
