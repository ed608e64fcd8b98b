//! Five tools built on softwarp.
