//! The drop-in libraries, as the one file that is installed beside the command. The build script
//! links it as a shared library, so it cannot be run.

#![no_main]

extern crate cuda;
extern crate softwarp_libraries;
