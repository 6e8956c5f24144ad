//! A job whose ranks talk with the program that launched it.

use farside::launch::{Launch, PipeEvent};

use super::DEADLINE;

#[test]
fn each_rank_gets_its_own_lines_and_its_end_is_told() {
    let script =
        r#"while read -r word; do [ "$word" = stop ] && exit 7; echo "$PMI_RANK $word"; done"#;
    let launch = Launch::new("sh").args(["-c", script]).ranks(2);
    let job = launch.keep_going(true).spawn_piped().unwrap();
    // Lines to a rank that has not started yet must wait for it.
    job.write_line(1, "one");
    assert_eq!(
        job.next_event(DEADLINE),
        Some(PipeEvent::Line(1, "1 one".into()))
    );
    job.write_line(1, "stop");
    let ended = PipeEvent::Ended(1, "exited with status 7".into());
    assert_eq!(job.next_event(DEADLINE), Some(ended));
    for rank in [1, 2, 0] {
        job.write_line(rank, "two");
    }
    assert_eq!(
        job.next_event(DEADLINE),
        Some(PipeEvent::Line(0, "0 two".into()))
    );
    assert_eq!(job.end().unwrap().codes(), [None, Some(7)]);
}
