//! Instruction flow of a whole recording, on threads.
