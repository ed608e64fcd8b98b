//! Internal to softwarp: the PTX parser.
