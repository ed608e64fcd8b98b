//! Internal to softwarp: the IR, its passes and its analyses.
