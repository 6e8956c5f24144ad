//! Starts of real ranks.

use farside_fabric::Completion;

use super::*;
use crate::testing::Ranks;

fn own_rank() -> usize {
    std::env::var("PMI_RANK").unwrap().parse().unwrap()
}

fn start(overrides: Overrides, handlers: &[&str]) -> Result<Joined> {
    let handlers: Vec<_> = handlers.iter().map(ToString::to_string).collect();
    join(overrides, &handlers, |_, _, _| {
        Ok(vec![own_rank() as u8; 2000])
    })
}

#[test]
fn ranks_that_all_share_memory_never_load_libfabric() {
    Ranks::new(3).env("FARSIDE_SHM", "1").run(|| {
        let Joined {
            topology,
            mut launcher,
            endpoints,
            ..
        } = start(Overrides::default(), &["ping"]).unwrap();
        assert!(endpoints.is_empty() && topology.info.provider.is_none());
        assert_eq!(topology.local_peers, [0, 1, 2]);
        assert_eq!(launcher.addresses(2).unwrap()[0].local, [2; 2000]);
        assert!(launcher.addresses(3).is_err());
        assert!(
            !std::fs::read_to_string("/proc/self/maps")
                .unwrap()
                .contains("libfabric.so")
        );
        launcher.finalize().unwrap();
    });
}

#[test]
fn addresses_lead_to_each_lane_and_all_ranks_have_one_key() {
    Ranks::new(3).run(|| {
        let rank = own_rank();
        let overrides = Overrides {
            shm: Some(rank != 1),
            lanes: Some(rank + 1),
            ..Overrides::default()
        };
        let Joined {
            topology,
            mut launcher,
            mut endpoints,
            ..
        } = start(overrides, &[]).unwrap();
        assert_eq!(topology.local_peers, [&[0, 2][..], &[1], &[0, 2]][rank]);
        assert_eq!(topology.info.address.as_deref(), Some("127.0.0.1"));
        assert_eq!(endpoints.len(), rank + 1);

        let next = launcher.addresses((rank + 1) % 3).unwrap();
        let endpoint = endpoints.last_mut().unwrap();
        let peer = endpoint
            .insert(&next[topology.lanes_of((rank + 1) % 3) - 1].remote)
            .unwrap();
        let key = topology.key.to_le_bytes();
        let (mut sent, mut received) = (false, None);
        while !sent || received.is_none() {
            sent = sent || endpoint.send(peer, &key).unwrap();
            let keep = |event: Completion<'_>| {
                if let Completion::Packet(packet) = event {
                    received = Some(packet.to_vec());
                }
            };
            endpoint.poll(keep).unwrap();
            std::thread::yield_now();
        }
        assert_eq!(received.unwrap(), key);
        launcher.fence().unwrap();
        launcher.finalize().unwrap();
    });
}

#[test]
fn a_fault_on_one_rank_is_the_same_error_on_all() {
    let case = |attempt: fn(bool) -> Option<Error>, phrase: &str| {
        Ranks::new(3).run(|| {
            let error = attempt(own_rank() == 2)
                .expect("the start fails")
                .to_string();
            assert!(
                error.contains("rank 2 on") && error.contains(phrase),
                "{error}"
            );
        });
    };
    case(
        |odd| {
            start(
                Overrides {
                    credits: odd.then_some(0),
                    ..Overrides::default()
                },
                &[],
            )
            .err()
        },
        "credits is 0",
    );
    case(
        |odd| {
            start(
                Overrides {
                    provider: odd.then(|| "tcp".into()),
                    ..Overrides::default()
                },
                &[],
            )
            .err()
        },
        "not set on rank 0 and tcp on",
    );
    case(
        |odd| {
            start(
                Overrides::default(),
                &["both", if odd { "pong" } else { "ping" }],
            )
            .err()
        },
        "only rank 0 has ping, and",
    );
    case(
        |odd| {
            let outcome = if odd {
                Err(Error::System("no memory".into()))
            } else {
                Ok(Vec::new())
            };
            let shared = Overrides {
                shm: Some(true),
                ..Overrides::default()
            };
            join(shared, &[], |_, _, _| outcome.clone()).err()
        },
        "no memory",
    );
}
