//! The protocol on a simulated link, and its parser on hostile bytes.

use std::collections::VecDeque;

use super::fragments::{self, Payload, Reassembly};
use super::heartbeat::{ProbeTimer, TICKS_PER_TIMEOUT, Verdict};
use super::send_queue::{QueueConfig, SendQueue};
use super::wire::{
    CREDITED, HEADER_SIZE, Header, Kind, Outgoing, Record, SHORT_OF_CREDIT, Validator,
};
use crate::transport::Pool;

const VALIDATOR: Validator = Validator {
    key: 0x1234_5678_9abc_def0,
    ranks: 1000,
    lanes: 8,
};
const PACKET_SIZE: usize = 9000;

fn queue(credits: usize, coalesce: bool) -> SendQueue {
    let sender = Header {
        key: VALIDATOR.key,
        ..Header::default()
    };
    let mut queue = SendQueue::new(QueueConfig {
        sender,
        credits,
        packet_size: PACKET_SIZE,
        coalesce,
    });
    queue.open();
    queue
}

fn packets(queue: &mut SendQueue) -> Vec<Vec<u8>> {
    let mut sent = Vec::new();
    queue.drain(true, &mut Pool::default(), |packet| {
        sent.push(packet.to_vec());
        true
    });
    sent
}

fn records(packet: &[u8]) -> impl Iterator<Item = Record<'_>> {
    let first = Record::split(&packet[HEADER_SIZE..]);
    std::iter::successors(first, |(_, rest)| Record::split(rest)).map(|(record, _)| record)
}

fn lone_packet(header: Header, record: &Outgoing<'_>) -> Vec<u8> {
    let mut packet = bytemuck::bytes_of(&header).to_vec();
    record.append_to(&mut packet);
    packet
}

struct End {
    queue: SendQueue,
    inbox: VecDeque<Vec<u8>>,
    sent: u64,
    replies: Vec<u64>,
}

/// Two ends flood each other over a link that refuses and reorders at random.
fn flood(seed: u64, total: u64) {
    let mut random = fastrand::Rng::with_seed(seed);
    let windows = [random.usize(1..5), random.usize(1..40)];
    let mut ends = windows.map(|credits| End {
        queue: queue(credits, random.bool()),
        inbox: VecDeque::new(),
        sent: 0,
        replies: Vec::new(),
    });
    let (mut pool, payload) = (Pool::default(), [7; 3000]);
    for step in 0.. {
        if ends.iter().all(|end| end.replies.len() as u64 == total) {
            break;
        }
        assert!(step < 1000 * total, "seed {seed} is stuck");
        let side = random.usize(0..2);
        let [me, peer] = ends.get_disjoint_mut([side, 1 - side]).unwrap();
        match random.u8(0..3) {
            0 if me.sent < total => {
                let (words, bytes) = ([me.sent], &payload[..random.usize(..payload.len())]);
                let record = Outgoing::new(Kind::Request, &words, bytes);
                let send = |header| {
                    peer.inbox.push_back(lone_packet(header, &record));
                    true
                };
                if !(random.bool() && me.queue.bypass(true, send)) {
                    me.queue.push(&record, &mut pool);
                }
                me.sent += 1;
            }
            1 if !me.inbox.is_empty() => {
                let packet = me.inbox.remove(random.usize(..me.inbox.len())).unwrap();
                let header = VALIDATOR.check(&packet, |_| true).unwrap();
                for record in records(&packet) {
                    assert!(record.payload.iter().all(|&byte| byte == 7));
                    let words = [record.word(0)];
                    match record.label.kind {
                        Kind::Reply => me.replies.push(words[0]),
                        _ => me
                            .queue
                            .push(&Outgoing::bare(Kind::Reply, &words), &mut pool),
                    }
                }
                me.queue.consumed(&header);
            }
            _ => {
                me.queue.drain(random.bool(), &mut pool, |packet| {
                    assert!(packet.len() <= PACKET_SIZE);
                    let taken = random.u8(..4) > 0;
                    peer.inbox.extend(taken.then(|| packet.to_vec()));
                    taken
                });
                let credited = |packet: &&Vec<u8>| {
                    VALIDATOR.check(packet, |_| true).unwrap().flags & CREDITED != 0
                };
                assert!(peer.inbox.iter().filter(credited).count() <= windows[side]);
            }
        }
    }
    for end in &mut ends {
        end.replies.sort_unstable();
        assert!(end.replies.iter().copied().eq(0..total));
        assert_eq!(end.queue.request_bytes(), 0);
    }
}

#[test]
fn floods_answer_each_request_once_within_the_credits() {
    (0..1000).for_each(|seed| flood(seed, 20));
    (0..10).for_each(|seed| flood(seed, 500));
}

#[test]
fn credits_go_back_only_behind_queued_responses() {
    let (mut queue, mut pool) = (queue(1, false), Pool::default());
    for number in 0..3 {
        queue.push(&Outgoing::bare(Kind::Done, &[number]), &mut pool);
    }
    queue.consumed(&Header {
        flags: CREDITED,
        ..Header::default()
    });
    let returned = |packet: &Vec<u8>| VALIDATOR.check(packet, |_| true).unwrap().credits;
    assert_eq!(
        packets(&mut queue).iter().map(returned).collect::<Vec<_>>(),
        [0, 0, 1]
    );
}

#[test]
fn credits_wait_for_a_response_whose_data_has_not_left() {
    let mut queue = queue(2, true);
    let returned = |queue: &mut SendQueue| -> Vec<u8> {
        let credits = |packet: &Vec<u8>| VALIDATOR.check(packet, |_| true).unwrap().credits;
        packets(queue).iter().map(credits).collect()
    };
    queue.reserve_response();
    queue.consumed(&Header {
        flags: CREDITED | SHORT_OF_CREDIT,
        ..Header::default()
    });
    assert_eq!(returned(&mut queue), [0]);
    queue.push_reserved(
        &Outgoing::bare(Kind::LongReply, &[0; 3]),
        &mut Pool::default(),
    );
    assert_eq!(returned(&mut queue), [1]);
}

#[test]
fn more_credits_than_a_header_holds_all_go_back_in_numbered_packets() {
    let mut queue = queue(1024, true);
    for flags in [CREDITED; 599]
        .into_iter()
        .chain([CREDITED | SHORT_OF_CREDIT])
    {
        queue.consumed(&Header {
            flags,
            ..Header::default()
        });
    }
    let headers = packets(&mut queue)
        .into_iter()
        .map(|it| VALIDATOR.check(&it, |_| true).unwrap());
    let returned: Vec<_> = headers.map(|it| (it.sequence, it.credits)).collect();
    assert_eq!(returned, [(0, 255), (1, 255), (2, 90)]);
}

#[test]
fn a_peer_cannot_give_back_more_credits_than_it_took() {
    let (mut queue, mut pool) = (queue(2, false), Pool::default());
    queue.consumed(&Header {
        credits: u8::MAX,
        ..Header::default()
    });
    for _ in 0..5 {
        queue.push(&Outgoing::bare(Kind::Request, &[]), &mut pool);
    }
    assert_eq!(packets(&mut queue).len(), 2);
}

#[test]
fn lone_records_ask_for_their_credits_back_in_two_batches() {
    let mut queue = queue(8, true);
    assert!(!queue.bypass(true, |_| false));
    let mut asks = Vec::new();
    while queue.bypass(true, |header| {
        asks.push(header.flags & SHORT_OF_CREDIT != 0);
        true
    }) {}
    assert_eq!(asks, [false, false, false, true, false, false, false, true]);
    assert!(queue.bypass(false, |header| header.flags == 0));
}

#[test]
fn a_lone_record_does_not_pass_a_queued_one() {
    let mut queue = queue(8, true);
    queue.push(&Outgoing::bare(Kind::Done, &[0]), &mut Pool::default());
    assert!(!queue.bypass(true, |_| true));
    assert!(!queue.bypass(false, |_| true));
}

#[test]
fn a_kept_packet_gives_the_payload_of_its_last_record() {
    for len in 0..20 {
        let payload: Vec<u8> = (1..=len).collect();
        let record = Outgoing::new(Kind::Collective, &[9; 4], &payload[..]);
        let kept = Payload::ending(lone_packet(Header::default(), &record), payload.len());
        assert_eq!(*kept, payload);
        assert_eq!(Vec::from(kept), payload);
    }
}

fn fragmented(data: &[u8]) -> Vec<Vec<u8>> {
    let mut queue = queue(1000, true);
    let message = Outgoing::new(Kind::Call, &[42], data);
    let Ok(()) = fragments::cut(9, &message, PACKET_SIZE, |part| {
        queue.push(&part, &mut Pool::default());
        Ok::<(), std::convert::Infallible>(())
    });
    packets(&mut queue)
}

#[test]
fn fragments_make_their_message_in_any_order() {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..20 {
        let data: Vec<u8> = (0..random.usize(1..60_000))
            .map(|_| random.u8(..))
            .collect();
        let mut parts = fragmented(&data);
        random.shuffle(&mut parts);
        let mut reassembly = Reassembly::default();
        let messages: Vec<_> = (parts.iter().flat_map(|packet| records(packet)))
            .filter_map(|part| reassembly.add(&part).unwrap())
            .map(|(message, data)| (message.label.kind, message.word(0), data))
            .collect();
        assert_eq!(messages, [(Kind::Call, 42, data)]);
    }
}

#[test]
fn foreign_and_truncated_packets_are_refused() {
    let packet = &fragmented(b"data")[0];
    assert!(VALIDATOR.check(packet, |_| true).is_some());
    assert!(VALIDATOR.check(packet, |_| false).is_none());
    assert!(
        Validator {
            key: 1,
            ..VALIDATOR
        }
        .check(packet, |_| true)
        .is_none()
    );
    assert!(
        Validator {
            ranks: 0,
            ..VALIDATOR
        }
        .check(packet, |_| true)
        .is_none()
    );
    assert!(
        Validator {
            lanes: 0,
            ..VALIDATOR
        }
        .check(packet, |_| true)
        .is_none()
    );
    for len in (0..packet.len()).filter(|&len| len != HEADER_SIZE) {
        assert!(
            VALIDATOR.check(&packet[..len], |_| true).is_none(),
            "cut to {len} bytes"
        );
    }
}

#[test]
fn damaged_packets_are_refused_or_parse_to_their_end() {
    let mut random = fastrand::Rng::with_seed(2);
    let mut queue = queue(1, true);
    for (kind, words) in [
        (Kind::Request, 2),
        (Kind::Put, 3),
        (Kind::Signal, 5),
        (Kind::OneWay, 0),
    ] {
        let record = Outgoing::new(kind, &[1, 2, 3, 4, 5][..words], &b"payload"[..]);
        queue.push(&record, &mut Pool::default());
    }
    let originals = [
        packets(&mut queue).remove(0),
        fragmented(b"some data").remove(0),
    ];
    let mut refused = 0;
    for round in 0..50_000 {
        let mut packet = originals[round % 2].clone();
        for _ in 0..random.usize(1..4) {
            let at = random.usize(..packet.len());
            packet[at] = if random.bool() {
                random.u8(..)
            } else {
                random.u8(..20)
            };
        }
        if VALIDATOR.check(&packet, |_| true).is_none() {
            refused += 1;
            continue;
        }
        let mut end = HEADER_SIZE;
        for record in records(&packet) {
            end += super::wire::record_size(record.words.len(), record.payload.len());
            if record.label.kind == Kind::Fragment {
                assert!(Reassembly::default().add(&record).is_ok());
            }
        }
        assert_eq!(end, packet.len());
    }
    assert!(refused > 10_000);
}

#[test]
fn only_an_awaited_and_silent_peer_is_given_up_and_within_the_timeout() {
    let mut heartbeat = ProbeTimer::default();
    for _ in 0..100 {
        assert_eq!(heartbeat.tick(false, false), Verdict::Wait);
    }
    for _ in 0..100 {
        while heartbeat.tick(false, true) != Verdict::Probe {}
        assert_eq!(heartbeat.tick(true, true), Verdict::Wait);
    }
    let verdicts: Vec<_> = (2..TICKS_PER_TIMEOUT)
        .map(|_| heartbeat.tick(false, true))
        .collect();
    assert_eq!(
        verdicts.iter().position(|v| *v == Verdict::GiveUp),
        Some(verdicts.len() - 1)
    );
}
