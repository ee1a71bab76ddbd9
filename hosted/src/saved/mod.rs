//! What `ptcorr record` saves beside a recording.
