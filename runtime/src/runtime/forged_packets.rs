//! Forged packets, sent over loopback to a real rank from an endpoint that is not in its job.

use std::net::Ipv4Addr;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use farside_fabric::{Endpoint, Libfabric, Options, Peer};
use fastrand::Rng;

use crate::lane::Lanes;
use crate::protocol::wire::{CREDITED, HEADER_SIZE, Header, Kind, Label, Outgoing, SenderId};
use crate::testing::Ranks;
use crate::{Job, ReplyId, RequestId, Rpc, Segment};

const REQUEST: RequestId = RequestId::new("request");
const REPLY: ReplyId = ReplyId::new("reply");
const CALL: Rpc<String, usize> = Rpc::new("call");
/// Matches no operation of the rank that gets the answer.
const NO_OPERATION: u64 = u64::MAX;
const SEGMENT_BYTES: usize = 64;

static HANDLED: AtomicUsize = AtomicUsize::new(0);

struct Forger {
    job: Job,
    endpoint: Endpoint,
    victim: Peer,
    /// The segment that packets name, and one that none does.
    target: Segment<u8>,
    bystander: Segment<u8>,
    receipt: Segment<u8>,
}

impl Forger {
    /// Runs `body` beside rank 0. Forgeries upset the counts, so the job is never finished.
    fn run(body: impl FnOnce(Self)) {
        let ranks = Ranks::new(2).env("FARSIDE_SHM", "0").keep_going(true);
        ranks.run(|| {
            // A panic on one of the runtime's own threads must fail the test too.
            std::panic::set_hook(Box::new(|panic| {
                eprintln!("{panic}");
                std::process::exit(101);
            }));
            let count = || HANDLED.fetch_add(1, SeqCst);
            let job = Job::builder()
                .on_request(REQUEST, move |_, _, _| _ = count())
                .on_reply(REPLY, move |_, _| _ = count())
                .on(CALL, move |_, _| count())
                .start()
                .unwrap();
            let [target, bystander, receipt] =
                [(); 3].map(|()| job.alloc(SEGMENT_BYTES).wait().unwrap());
            if job.rank() == 1 {
                job.wait_on(0, || false).unwrap_err();
                std::process::exit(0);
            }
            let is_ours = |provider| job.info().provider.as_ref() == Some(&provider);
            let offers = Libfabric::get().unwrap().entries().unwrap();
            let offer = offers.iter().find(|offer| {
                offer.address == Some(Ipv4Addr::LOCALHOST.into()) && is_ours(offer.provider.clone())
            });
            let options = Options {
                peers: 1,
                strict: false,
            };
            let mut endpoint = Endpoint::open(offer.unwrap(), options).unwrap();
            let address = job.runtime().progress().with(0, |lane| lane.address());
            let victim = endpoint.insert(&address.remote).unwrap();
            body(Self {
                job,
                endpoint,
                victim,
                target,
                bystander,
                receipt,
            });
        });
    }

    fn true_header(&self) -> Header {
        Header {
            key: self.job.runtime().topology().key,
            flags: CREDITED,
            ..Header::default()
        }
    }

    fn poll(&mut self) {
        self.endpoint.poll(|_| {}).unwrap();
        self.job.try_poll().unwrap();
    }

    fn send(&mut self, packet: &[u8]) {
        while !self.endpoint.send(self.victim, packet).unwrap() {
            self.poll();
        }
    }

    /// Returns once the rank has taken all that was sent before.
    fn settle(&mut self) {
        self.receipt.write(0, &[0]).unwrap();
        let words = [NO_OPERATION, self.receipt.parts().1.region().id(), 0];
        let put = Outgoing::new(Kind::Put, &words, &[1][..]);
        self.send(&packet(self.true_header(), &[put]));
        while contents(&self.receipt)[0] == 0 {
            self.poll();
        }
    }
}

fn packet(header: Header, records: &[Outgoing<'_>]) -> Vec<u8> {
    let mut bytes = bytemuck::bytes_of(&header).to_vec();
    for record in records {
        record.append_to(&mut bytes);
    }
    bytes
}

fn contents(segment: &Segment<u8>) -> [u8; SEGMENT_BYTES] {
    let mut bytes = [0; SEGMENT_BYTES];
    segment.read(0, &mut bytes).unwrap();
    bytes
}

#[test]
fn foreign_and_malformed_packets_are_counted_and_reach_nothing() {
    Forger::run(|mut forger| {
        let request = |code| {
            let label = Label {
                code,
                ..Kind::Request.into()
            };
            Outgoing::bare(label, &[])
        };
        let code = |name| forger.job.runtime().handlers().code(name).unwrap();
        let (hello, misdirected) = (request(code(&REQUEST.0)), request(code(&REPLY.0)));
        let words = [NO_OPERATION, forger.target.parts().1.region().id(), 0];
        let put = Outgoing::new(Kind::Put, &words, &b"intruder"[..]);
        let header = forger.true_header();
        let genuine = packet(header, &[hello, put]);

        let mut forged = Vec::new();
        for bit in 0..64 {
            let key = header.key ^ 1 << bit;
            forged.push(packet(Header { key, ..header }, &[hello, put]));
        }
        let bad_headers = [
            Header {
                sender: SenderId::new(2, 0),
                ..header
            },
            Header {
                sender: SenderId::new(0, 99),
                ..header
            },
            Header { flags: 0, ..header },
            Header {
                flags: u8::MAX,
                ..header
            },
        ];
        forged.extend(bad_headers.map(|header| packet(header, &[hello, put])));
        // One bad record takes the good ones before it along.
        let bad_records = [
            request(99),
            misdirected,
            Outgoing::bare(Kind::Put, &words[..2]),
        ];
        forged.extend(bad_records.map(|bad| packet(header, &[hello, put, bad])));
        let boundaries = [HEADER_SIZE, HEADER_SIZE + hello.size()];
        let cuts = (1..genuine.len()).filter(|len| !boundaries.contains(len));
        forged.extend(cuts.map(|len| genuine[..len].to_vec()));
        let mut random = Rng::with_seed(1);
        forged.extend((1..200).map(|len| (0..len * 7).map(|_| random.u8(..)).collect()));

        forged.iter().for_each(|packet| forger.send(packet));
        forger.settle();
        assert_eq!(forger.job.counters().packets_dropped, forged.len() as u64);
        assert_eq!(HANDLED.load(SeqCst), 0);
        assert_eq!(contents(&forger.target), [0; SEGMENT_BYTES]);

        // The forgeries were refused for their one fault, as the packet without it works.
        forger.send(&genuine);
        while HANDLED.load(SeqCst) == 0 || !contents(&forger.target).starts_with(b"intruder") {
            forger.poll();
        }
        assert_eq!(forger.job.call(1, CALL, &String::new()).wait(), Ok(0));
    });
}

#[test]
fn records_with_the_right_key_and_wild_fields_stay_within_their_segment() {
    Forger::run(|mut forger| {
        let mut random = Rng::with_seed(2);
        let (id, end) = (forger.target.parts().1.region().id(), SEGMENT_BYTES as u64);
        let small = [0, id, id, id, 8, 12, 16, end - 8, end - 1, end, end + 8];
        let huge = [1 << 31, 1 << 63, u64::MAX - 7, u64::MAX];
        let values = [&small[..], &huge[..]].concat();
        for _ in 0..20_000 {
            let kind = Kind::from_number(random.u64(..=Kind::Fragment as u64)).unwrap();
            let data = &[0xee; 72][..[0, 0, 1, 8, 16, 72][random.usize(..6)]];
            let fitting = (0..10).filter(|&count| kind.allows(count, 0));
            let count = random.choice(fitting.collect::<Vec<_>>()).unwrap();
            let words: Vec<_> = (0..count)
                .map(|_| *random.choice(&values).unwrap())
                .collect();
            let (code, thread) = (random.u16(..4) << random.u32(..3), random.u16(..));
            let header = Header {
                flags: if kind.needs_credit() { CREDITED } else { 0 },
                credits: random.u8(..),
                sequence: random.u16(..),
                sender: SenderId::new(0, random.usize(..2)),
                ..forger.true_header()
            };
            let record = Outgoing::new(Label { kind, code, thread }, &words, data);
            forger.send(&packet(header, &[record]));
        }
        forger.settle();
        assert!(HANDLED.load(SeqCst) > 100 && contents(&forger.target).contains(&0xee));
        assert_eq!(contents(&forger.bystander), [0; SEGMENT_BYTES]);
        assert_eq!(forger.job.call(1, CALL, &String::new()).wait(), Ok(0));
    });
}
