//! `ptcorr extract`.
