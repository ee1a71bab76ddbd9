//! From raw trace to VM events in host time.

mod c_api;
mod times;

use ptcorr_core::packet::Packet;

fn encode(packets: &[Packet]) -> Vec<u8> {
    packets.iter().flat_map(|packet| packet.encode().to_vec()).collect()
}
