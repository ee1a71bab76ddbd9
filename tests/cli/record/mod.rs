//! The `record` command, on made-up hosts and with a stand-in for perf. `tests/vm` runs it for real.

mod choices;
mod host;
mod runs;
mod saved;
