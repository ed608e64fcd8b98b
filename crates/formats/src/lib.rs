//! Internal to softwarp: arrays, tables and pictures on disk.
