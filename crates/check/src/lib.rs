//! Internal to softwarp: the bug finders and the profiler.
