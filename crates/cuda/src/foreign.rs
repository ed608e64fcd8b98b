//! Noticing NVIDIA's own runtime library, which cannot work on softwarp.

pub(crate) fn note_export_table(id: [u8; 16]) {
    if crate::output::is_tracing() {
        crate::output::say(&format!("export table {id:02x?}"));
    }
}
