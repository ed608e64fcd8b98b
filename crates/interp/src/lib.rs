//! Internal to softwarp: the warp interpreter.
