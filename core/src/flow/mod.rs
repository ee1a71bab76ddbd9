//! The instructions that ran, through host and guest, from Intel PT and the code that it traced.
//!
//! A [`FlowDecoder`] takes one CPU's stream and gives a [`FlowRecord`] for each taken branch, in host time. It reads
//! code through the caller's [`Code`], and keeps what it learns of it in the caller's [`Cache`].
//!
//! ```
//! use ptcorr_core::flow::{Cache, FlowConfig, FlowDecoder, FlowKind, FlowRecord, CodeSection, CodeSections};
//! use ptcorr_core::packet::{Ip, Packet};
//!
//! let sections = [CodeSection::new(0x1000, &[0x90, 0xff, 0xe0])]; // nop; jmp *%rax
//! let packets = [Packet::Psb, Packet::PsbEnd, Packet::TipPge(Ip::full(0x1000)), Packet::Tip(Ip::full(0x2000))];
//! let trace: Vec<u8> = packets.iter().flat_map(|packet| packet.encode().to_vec()).collect();
//!
//! let (mut storage, mut records) = ([0; 1024], [FlowRecord::EMPTY; 16]);
//! let (mut decoder, mut cache) = (FlowDecoder::new(FlowConfig::default()), Cache::new(&mut storage));
//! let count = decoder.decode(&mut trace.as_slice(), &mut CodeSections(&sections), &mut cache, &mut records);
//! let jump = records[count - 1];
//! assert_eq!((jump.kind, jump.from, jump.to, jump.instructions), (FlowKind::Branch, 0x1001, 0x2000, 2));
//! ```

mod ahead;
mod block;
mod cache;
mod calls;
mod chain;
mod code;
mod config;
mod decoder;
mod goal;
mod instruction;
mod linked;
mod linker;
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
pub use code::{Code, CodeSection, CodeSections, Image, Space};
pub use config::{Detail, FlowConfig};
pub use decoder::FlowDecoder;
pub use instruction::{Class, ExecMode, Instruction, Undecodable};
pub use record::{FlowCounts, FlowKind, FlowRecord};
#[cfg(feature = "perf-data")]
pub use recorded::time_at_psb;
pub use stack::{CallFrame, CallStack, Callee, StackObserver, Transfer};
