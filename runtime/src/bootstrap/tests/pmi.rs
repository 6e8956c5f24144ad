use std::collections::VecDeque;
use std::io::{self, Read, Write};

use farside_common::pmi::{PmiLine, read_line};
use farside_launch::PmiServer;
use proptest::prelude::*;

use crate::bootstrap::Store;
use crate::bootstrap::pmi::PmiClient;

/// A socket whose other end is a function from a request to its answer.
struct Wire<F>(F, VecDeque<u8>);

impl<F: FnMut(&str) -> String> Write for Wire<F> {
    fn write(&mut self, request: &[u8]) -> io::Result<usize> {
        assert!(
            request.len() < 1024 && request.ends_with(b"\n"),
            "Slurm needs one short write"
        );
        self.1
            .extend(self.0(str::from_utf8(request).unwrap()).bytes());
        Ok(request.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl<F> Read for Wire<F> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.1.read(buffer)
    }
}

/// Stores and fetches a value through our server, whose answers pass through `change`.
fn round_trip(
    value: &[u8],
    mut change: impl FnMut(String) -> String + Send,
) -> crate::Result<Vec<u8>> {
    let mut server = PmiServer::new(1);
    let answer = move |request: &str| {
        server.request(0, request);
        change(server.take_answers().remove(0).1)
    };
    let mut client = PmiClient::open(Wire(answer, VecDeque::new()), 0)?;
    client.put("card", value)?;
    client.fence()?;
    let fetched = client.get(0, "card")?;
    client.finalize().map(|()| fetched)
}

#[test]
fn an_endless_line_is_refused() {
    let refusal = read_line(&mut io::BufReader::new(io::repeat(b'x'))).unwrap_err();
    assert_eq!(refusal.kind(), io::ErrorKind::InvalidData);
}

const WORDS: &str = "((cmd|key|value|rc|why|pmi_version|vallen_max|exitcode)=)?\
    (init|put|get|get_result|barrier_in|finalize|abort|[0-9]{1,21}|[0-9]{1,9}:[0-9a-g]{0,5}|\\PC{0,3})";

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: prop::test_runner::RngSeed::Fixed(4),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn values_survive_any_limit_key_order_and_unknown_keys(
        value in prop::collection::vec(any::<u8>(), 0..1500),
        limit in 64..5000,
        turn in 0..4usize,
    ) {
        let fetched = round_trip(&value, |answer| {
            let answer = answer.replace("vallen_max=1024", &format!("vallen_max={limit}"));
            let mut words: Vec<_> = answer.split_whitespace().filter(|&word| word != "rc=0").collect();
            words.push("novel=1");
            let turn = turn % words.len();
            words.rotate_left(turn);
            words.join("  ") + "\n"
        });
        prop_assert_eq!(fetched, Ok(value));
    }

    #[test]
    fn a_garbled_answer_gives_an_error_or_the_right_value(
        at in 0..7,
        keep_command: bool,
        words in prop::collection::vec(WORDS, 0..4),
    ) {
        let mut turn = 0..;
        let fetched = round_trip(b"a value of some length", |answer| {
            let command = answer.split(' ').next().filter(|_| keep_command).unwrap_or_default();
            if turn.next() == Some(at) { format!("{command} {}\n", words.join(" ")) } else { answer }
        });
        prop_assert!(fetched.is_err() || fetched.unwrap() == b"a value of some length");
    }

    #[test]
    fn the_server_answers_any_request_with_whole_lines_and_at_most_once(
        requests in prop::collection::vec(
            (0..3usize, "init pmi_version=1|barrier_in|put key=k|get|finalize|", prop::collection::vec(WORDS, 0..3)),
            0..20,
        ),
    ) {
        let mut server = PmiServer::new(3);
        let mut owed = [0; 3];
        for (rank, command, words) in requests {
            owed[rank] += 1;
            server.request(rank, &format!("cmd={command} {}", words.join(" ")));
            for (rank, answer) in server.take_answers() {
                owed[rank] -= 1;
                prop_assert!(owed[rank] >= 0 && PmiLine(&answer).field("rc").is_some());
                prop_assert_eq!(answer.find('\n'), Some(answer.len() - 1));
            }
        }
    }
}
