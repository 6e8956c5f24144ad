//! Members on a network that loses, repeats and reorders packets, and whose links may be cut.

use fastrand::Rng;

use super::{Member, Packet, Role, Ticket};
use crate::order::{Answer, Order};

pub struct Network {
    /// `None` for a rank that is dead or has left.
    pub members: Vec<Option<Member>>,
    /// By rank and rank, the same both ways.
    pub is_cut: Vec<Vec<bool>>,
    /// The share of packets that is lost, and that which is repeated a tick later.
    pub unreliability: f64,
    pub ticks: u32,
    in_flight: Vec<Packet>,
    late: Vec<Packet>,
    orders: Vec<(usize, Ticket, Order)>,
    random: Rng,
}

impl Network {
    pub fn new(
        is_cut: Vec<Vec<bool>>,
        (electorate, leader): (Vec<usize>, usize),
        seed: u64,
    ) -> Self {
        let member =
            |rank| (electorate.contains(&rank)).then(|| Member::new(rank, &electorate, leader));
        Self {
            members: (0..is_cut.len()).map(member).collect(),
            is_cut,
            unreliability: 0.0,
            ticks: 0,
            in_flight: Vec::new(),
            late: Vec::new(),
            orders: Vec::new(),
            random: Rng::with_seed(seed),
        }
    }

    pub fn role(&self, rank: usize) -> Option<Role> {
        self.members[rank].as_ref().map(Member::role)
    }

    /// Sends what a member has for others. One whose run is over then leaves.
    pub fn flush(&mut self, rank: usize) {
        let Some(member) = &mut self.members[rank] else {
            return;
        };
        for packet in member.take_packets() {
            if !self.is_cut[rank][packet.next_hop()] && self.random.f64() >= self.unreliability {
                let is_repeated = self.random.f64() < self.unreliability;
                self.late.extend(is_repeated.then(|| packet.clone()));
                self.in_flight.push(packet);
            }
        }
        let orders = member.take_orders().into_iter();
        (self.orders).extend(orders.map(|(ticket, order)| (rank, ticket, order)));
        if matches!(member.role(), Role::Dismissed | Role::CutOff) {
            self.members[rank] = None;
        }
    }

    /// Delivers a packet, or has an order carried out, or else lets a tick pass.
    pub fn step(&mut self, work: impl FnOnce(usize, Order) -> Answer) {
        if !self.in_flight.is_empty() {
            let packet = (self.in_flight).swap_remove(self.random.usize(..self.in_flight.len()));
            let rank = packet.next_hop();
            (self.members[rank].iter_mut()).for_each(|it| it.receive(packet.clone()));
            self.flush(rank);
        } else if let Some((rank, ticket, order)) = self.orders.pop() {
            if let Some(member) = &mut self.members[rank] {
                member.complete(ticket, work(rank, order));
            }
            self.flush(rank);
        } else {
            self.ticks += 1;
            self.in_flight.append(&mut self.late);
            for rank in 0..self.members.len() {
                self.members[rank].iter_mut().for_each(Member::tick);
                self.flush(rank);
            }
        }
    }
}
