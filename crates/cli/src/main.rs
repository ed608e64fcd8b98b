//! The `softwarp` command.

fn main() {
    softwarp_cli::main()
}
