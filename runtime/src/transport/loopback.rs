//! Packets from a lane to itself.

use super::{Capabilities, Inbound, Prepared, Readiness, Transport};

const PACKET_SIZE: usize = 16 << 10;
/// Bounds what one flush copies under the lane's lock.
const CAPACITY: usize = 64;

#[derive(Default)]
pub(crate) struct Loopback(Vec<Vec<u8>>);

impl Transport for Loopback {
    fn capabilities(&self) -> Capabilities {
        Capabilities {
            packet_size: PACKET_SIZE,
            is_costly: false,
            needs_timer: false,
            needs_handshake: false,
            rma: None,
        }
    }

    fn add_peer(&mut self, _: Prepared) -> Result<usize, String> {
        Ok(0)
    }

    fn send(&mut self, _: usize, packet: &[u8]) -> Result<bool, String> {
        let has_room = self.0.len() < CAPACITY;
        self.0.extend(has_room.then(|| packet.to_vec()));
        Ok(has_room)
    }

    fn poll(&mut self, _: bool, inbound: &mut Inbound) -> Result<bool, String> {
        let happened = !self.0.is_empty();
        for packet in self.0.drain(..) {
            inbound.receive(|buffer| *buffer = packet);
        }
        Ok(happened)
    }

    fn arm(&mut self) -> Readiness {
        match self.0.is_empty() {
            true => Readiness::Armed,
            false => Readiness::Ready,
        }
    }
}
