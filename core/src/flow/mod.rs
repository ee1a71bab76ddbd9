//! The instructions that ran, through host and guest, from Intel PT and the code that it traced.
//!
//! A [`Decoder`] takes one CPU's stream and gives a [`Record`] for each taken branch, in host time. It reads
//! code through the caller's [`Code`], and keeps what it learns of it in the caller's [`Cache`].
//!
//! ```
//! use ptcorr_core::flow::{Cache, Config, Decoder, Kind, Record, Section, Sections};
//! use ptcorr_core::packet::{Ip, Packet};
//!
//! let sections = [Section::new(0x1000, &[0x90, 0xff, 0xe0])]; // nop; jmp *%rax
//! let packets = [Packet::Psb, Packet::PsbEnd, Packet::TipPge(Ip::full(0x1000)), Packet::Tip(Ip::full(0x2000))];
//! let trace: Vec<u8> = packets.iter().flat_map(|packet| packet.encode().to_vec()).collect();
//!
//! let (mut storage, mut records) = ([0; 1024], [Record::EMPTY; 16]);
//! let (mut decoder, mut cache) = (Decoder::new(Config::default()), Cache::new(&mut storage));
//! let count = decoder.decode(&mut trace.as_slice(), &mut Sections(&sections), &mut cache, &mut records);
//! let jump = records[count - 1];
//! assert_eq!((jump.kind, jump.from, jump.to, jump.instructions), (Kind::Branch, 0x1001, 0x2000, 2));
//! ```

mod block;
mod cache;
mod code;
mod config;
mod decoder;
mod instruction;
mod linked;
mod opcodes;
mod reader;
mod record;
#[cfg(feature = "perf-data")]
mod recorded;
mod returns;
mod stack;
mod walk;
mod walker;

pub use cache::Cache;
pub use code::{Code, Image, Section, Sections, Space};
pub use config::{Config, Detail};
pub use decoder::Decoder;
pub use instruction::{Class, Instruction, Mode, Undecodable};
pub use record::{Counts, Kind, Record};
#[cfg(feature = "perf-data")]
pub use recorded::time_at_psb;
pub use stack::{CallFrame, CallStack, Callee, StackObserver, Transfer};
