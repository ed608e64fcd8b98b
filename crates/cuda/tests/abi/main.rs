//! The C functions, called as a C program calls them.

mod bad_input;
mod client;
mod device_runtime;
mod graphs;
mod memory;
mod promises;
mod properties;
mod runtime_api;
mod streams;
mod threads;
