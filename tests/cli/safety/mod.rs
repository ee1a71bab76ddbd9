//! Nothing is lost, text stays text, and limits hold.
