//! The `softwarp` command.

fn main() -> std::process::ExitCode {
    softwarp_cli::main()
}
