//! The instructions that ran, through host and guest, with their functions and call stacks.
//!
//! Threads share out the PSB periods, and the result is the same for any number of them. Records are handed
//! over as they are decoded, so memory does not grow with the trace.

mod branches;
mod calls;
mod code;
mod context;
mod count;
mod cursor;
mod exits;
mod gaps;
mod merge;
mod names;
mod plan;
mod profile;
mod run;
mod stacks;
mod strand;
mod worker;

pub use branches::{Located, Visit};
pub use calls::CallVisitor;
pub use context::Context;
pub use count::QueueCounts;
pub use names::{FunctionNames, NameId};
pub use profile::{CallCost, FoldedStack, FunctionCosts};
pub use run::{Flow, FlowSelection};
pub use strand::{CallEvent, Level, StackChange, Strand};
