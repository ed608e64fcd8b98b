//! The bounds on what the front end reads. `docs/limits.md` lists them for users.

/// The longest PTX text, in bytes, also after decompression.
pub const TEXT_BYTES: usize = 100 << 20;
/// How deep constant expressions and the braces of an initialiser may nest.
pub const EXPRESSION_DEPTH: usize = 200;
/// How deep `{ }` scopes may nest in a function.
pub const SCOPE_DEPTH: usize = 4096;
/// The most modifiers on one instruction.
pub const MODIFIERS: usize = 32;
/// How many errors are reported before the rest of a file is given up.
pub const REPORTED_ERRORS: usize = 20;
/// The newest major version of PTX that is tried.
pub const NEWEST_MAJOR_VERSION: u32 = 10;
/// By how many bytes the names that `x<N>` stands for, registers aside, may together be longer than
/// the text.
pub const NUMBERED_NAME_BYTES: usize = 1 << 16;

/// Loading a module takes up to this many bytes for each byte of its text.
pub(crate) const BYTES_PER_BYTE: usize = 15;

/// Asks the system for memory that work is about to need, since a refusal in the middle would end
/// the process.
///
/// # Errors
/// The rest of a sentence that says so.
pub fn ensure_memory(bytes: usize) -> Result<(), String> {
    const SURELY_THERE: usize = 64 << 20;
    let mut trial = Vec::<u8>::new();
    let given = bytes <= SURELY_THERE || trial.try_reserve_exact(bytes).is_ok();
    // An allocation that nothing uses would be optimised away, and so always succeed.
    std::hint::black_box(trial);
    if given {
        Ok(())
    } else {
        Err(format!("needs about {} MiB of memory, which the system refuses", bytes >> 20))
    }
}
