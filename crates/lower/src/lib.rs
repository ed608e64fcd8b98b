//! Internal to softwarp: checking PTX and lowering it to the IR.
