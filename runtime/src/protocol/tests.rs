//! The protocol on a simulated link, and its parser on hostile bytes.

use std::collections::VecDeque;

use super::channel::{Channel, Pool, Terms};
use super::fragments::{self, Parcel, Reassembly};
use super::silence::{Silence, TICKS_PER_TIMEOUT, Verdict};
use super::wire::{CREDITED, Draft, Gate, HEADER_SIZE, Header, Kind, Record, SHORT_OF_CREDIT};

const GATE: Gate = Gate {
    key: 0x1234_5678_9abc_def0,
    ranks: 1000,
    lanes: 8,
};
const PACKET_SIZE: usize = 9000;

fn channel(credits: usize, coalesce: bool) -> Channel {
    let sender = Header {
        key: GATE.key,
        ..Header::default()
    };
    Channel::new(Terms {
        sender,
        credits,
        packet_size: PACKET_SIZE,
        coalesce,
    })
}

fn packets(channel: &mut Channel) -> Vec<Vec<u8>> {
    let mut sent = Vec::new();
    channel.drain(true, &mut Pool::default(), |packet| {
        sent.push(packet.to_vec());
        true
    });
    sent
}

fn records(packet: &[u8]) -> impl Iterator<Item = Record<'_>> {
    let first = Record::split(&packet[HEADER_SIZE..]);
    std::iter::successors(first, |(_, rest)| Record::split(rest)).map(|(record, _)| record)
}

fn lone_packet(header: Header, draft: &Draft<'_>) -> Vec<u8> {
    let mut packet = bytemuck::bytes_of(&header).to_vec();
    draft.append_to(&mut packet);
    packet
}

struct End {
    channel: Channel,
    inbox: VecDeque<Vec<u8>>,
    sent: u64,
    replies: Vec<u64>,
}

/// Two ends flood each other over a link that refuses and reorders at random.
fn flood(seed: u64, total: u64) {
    let mut random = fastrand::Rng::with_seed(seed);
    let windows = [random.usize(1..5), random.usize(1..40)];
    let mut ends = windows.map(|credits| End {
        channel: channel(credits, random.bool()),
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
                let draft = Draft::new(Kind::Request, &words, bytes);
                let send = |header| {
                    peer.inbox.push_back(lone_packet(header, &draft));
                    true
                };
                if !(random.bool() && me.channel.bypass(true, send)) {
                    me.channel.push(&draft, true, &mut pool);
                }
                me.sent += 1;
            }
            1 if !me.inbox.is_empty() => {
                let packet = me.inbox.remove(random.usize(..me.inbox.len())).unwrap();
                let header = GATE.admit(&packet, |_| true).unwrap();
                for record in records(&packet) {
                    assert!(record.payload.iter().all(|&byte| byte == 7));
                    let words = [record.word(0)];
                    match record.label.kind {
                        Kind::Reply => me.replies.push(words[0]),
                        _ => me
                            .channel
                            .push(&Draft::bare(Kind::Reply, &words), false, &mut pool),
                    }
                }
                me.channel.consumed(&header);
            }
            _ => {
                me.channel.drain(random.bool(), &mut pool, |packet| {
                    assert!(packet.len() <= PACKET_SIZE);
                    let taken = random.u8(..4) > 0;
                    peer.inbox.extend(taken.then(|| packet.to_vec()));
                    taken
                });
                let credited =
                    |packet: &&Vec<u8>| GATE.admit(packet, |_| true).unwrap().flags & CREDITED != 0;
                assert!(peer.inbox.iter().filter(credited).count() <= windows[side]);
            }
        }
    }
    for end in &mut ends {
        end.replies.sort_unstable();
        assert!(end.replies.iter().copied().eq(0..total));
        assert_eq!(end.channel.request_bytes(), 0);
    }
}

#[test]
fn floods_answer_each_request_once_within_the_credits() {
    (0..1000).for_each(|seed| flood(seed, 20));
    (0..10).for_each(|seed| flood(seed, 500));
}

#[test]
fn credits_go_back_only_behind_queued_responses() {
    let (mut channel, mut pool) = (channel(1, false), Pool::default());
    for number in 0..3 {
        channel.push(&Draft::bare(Kind::Done, &[number]), false, &mut pool);
    }
    channel.consumed(&Header {
        flags: CREDITED,
        ..Header::default()
    });
    let returned = |packet: &Vec<u8>| GATE.admit(packet, |_| true).unwrap().credits;
    assert_eq!(
        packets(&mut channel)
            .iter()
            .map(returned)
            .collect::<Vec<_>>(),
        [0, 0, 1]
    );
}

#[test]
fn credits_wait_for_a_response_whose_data_has_not_left() {
    let mut channel = channel(2, true);
    let returned = |channel: &mut Channel| -> Vec<u16> {
        let credits = |packet: &Vec<u8>| GATE.admit(packet, |_| true).unwrap().credits;
        packets(channel).iter().map(credits).collect()
    };
    channel.promise_response();
    channel.consumed(&Header {
        flags: CREDITED | SHORT_OF_CREDIT,
        ..Header::default()
    });
    assert_eq!(returned(&mut channel), [0]);
    channel.keep_promise(&Draft::bare(Kind::LongReply, &[0; 3]), &mut Pool::default());
    assert_eq!(returned(&mut channel), [1]);
}

#[test]
fn a_peer_cannot_give_back_more_credits_than_it_was_lent() {
    let (mut channel, mut pool) = (channel(2, false), Pool::default());
    channel.consumed(&Header {
        credits: u16::MAX,
        ..Header::default()
    });
    for _ in 0..5 {
        channel.push(&Draft::bare(Kind::Request, &[]), true, &mut pool);
    }
    assert_eq!(packets(&mut channel).len(), 2);
}

#[test]
fn lone_records_ask_for_their_credits_back_in_two_batches() {
    let mut channel = channel(8, true);
    assert!(!channel.bypass(true, |_| false));
    let mut asks = Vec::new();
    while channel.bypass(true, |header| {
        asks.push(header.flags & SHORT_OF_CREDIT != 0);
        true
    }) {}
    assert_eq!(asks, [false, false, false, true, false, false, false, true]);
    assert!(channel.bypass(false, |header| header.flags == 0));
}

#[test]
fn a_lone_record_does_not_pass_a_queued_one() {
    let mut channel = channel(8, true);
    channel.push(&Draft::bare(Kind::Done, &[0]), false, &mut Pool::default());
    assert!(!channel.bypass(true, |_| true));
    assert!(!channel.bypass(false, |_| true));
}

#[test]
fn a_parcel_is_the_payload_of_its_packets_last_record() {
    for len in 0..20 {
        let payload: Vec<u8> = (1..=len).collect();
        let draft = Draft::new(Kind::Collective, &[9; 4], &payload[..]);
        let parcel = Parcel::ending(lone_packet(Header::default(), &draft), payload.len());
        assert_eq!(*parcel, payload);
        assert_eq!(Vec::from(parcel), payload);
    }
}

fn fragmented(data: &[u8]) -> Vec<Vec<u8>> {
    let mut channel = channel(1000, true);
    fragments::cut(9, (Kind::Call.into(), &[42], data), PACKET_SIZE, |part| {
        channel.push(&part, true, &mut Pool::default());
    });
    packets(&mut channel)
}

#[test]
fn fragments_make_their_whole_in_any_order() {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..20 {
        let data: Vec<u8> = (0..random.usize(1..60_000))
            .map(|_| random.u8(..))
            .collect();
        let mut parts = fragmented(&data);
        random.shuffle(&mut parts);
        let mut reassembly = Reassembly::default();
        let wholes: Vec<_> = (parts.iter().flat_map(|packet| records(packet)))
            .filter_map(|part| reassembly.add(&part).unwrap())
            .map(|(whole, data)| (whole.label.kind, whole.word(0), data))
            .collect();
        assert_eq!(wholes, [(Kind::Call, 42, data)]);
    }
}

#[test]
fn the_gate_refuses_strangers() {
    let packet = &fragmented(b"data")[0];
    assert!(GATE.admit(packet, |_| true).is_some());
    assert!(GATE.admit(packet, |_| false).is_none());
    assert!(Gate { key: 1, ..GATE }.admit(packet, |_| true).is_none());
    assert!(Gate { ranks: 0, ..GATE }.admit(packet, |_| true).is_none());
    assert!(Gate { lanes: 0, ..GATE }.admit(packet, |_| true).is_none());
    for len in (0..packet.len()).filter(|&len| len != HEADER_SIZE) {
        assert!(
            GATE.admit(&packet[..len], |_| true).is_none(),
            "cut to {len} bytes"
        );
    }
}

#[test]
fn damaged_packets_are_refused_or_parse_to_their_end() {
    let mut random = fastrand::Rng::with_seed(2);
    let mut channel = channel(1, true);
    for (kind, words) in [
        (Kind::Request, 2),
        (Kind::Put, 3),
        (Kind::Signal, 5),
        (Kind::Tell, 0),
    ] {
        let draft = Draft::new(kind, &[1, 2, 3, 4, 5][..words], &b"payload"[..]);
        channel.push(&draft, true, &mut Pool::default());
    }
    let originals = [
        packets(&mut channel).remove(0),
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
        if GATE.admit(&packet, |_| true).is_none() {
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
    let mut silence = Silence::default();
    for _ in 0..100 {
        assert_eq!(silence.tick(false), Verdict::Wait);
    }
    for _ in 0..100 {
        while silence.tick(true) != Verdict::Probe {}
        silence.heard();
    }
    let verdicts: Vec<_> = (1..TICKS_PER_TIMEOUT).map(|_| silence.tick(true)).collect();
    assert_eq!(
        verdicts.iter().position(|v| *v == Verdict::GiveUp),
        Some(verdicts.len() - 1)
    );
}
