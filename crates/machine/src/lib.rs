//! Internal to softwarp: the machine that both engines run on.
