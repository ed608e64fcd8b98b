"""Compiles LLVM text with llvmlite, for `llvmlite.rs`, which describes the messages.

Its arguments are the folder that holds llvmlite, the triple, the back end's level and its options.
"""

import sys

packages, triple, level, *options = sys.argv[1:]
sys.path.append(packages)

import llvmlite.binding as llvm  # noqa: E402

# That of llvmlite 0.45, the first to have these passes.
OLDEST_LLVM = 20


def compile_module(text: str, processor: str, features: str) -> bytes:
    """Turns a module's text into an ELF object."""
    machine = llvm.Target.from_triple(triple).create_target_machine(
        cpu=processor, features=features, opt=int(level), reloc="pic", codemodel="small"
    )
    with machine, llvm.create_context() as context, llvm.parse_assembly(text, context) as module:
        module.triple = triple
        module.data_layout = str(machine.target_data)
        module.verify()
        # llvmlite lacks `early-cse` and `licm`. The back end has passes of its own for both.
        passes = llvm.create_new_module_pass_manager()
        passes.add_sroa_pass()
        passes.add_simplify_cfg_pass()
        passes.run(module, llvm.create_pass_builder(machine, llvm.PipelineTuningOptions()))
        return bytes(machine.emit_object(module))


def reply(kind: str, body: bytes = b"") -> None:
    """Sends one message."""
    sys.stdout.buffer.write(f"{kind} {len(body)}\n".encode() + body)
    sys.stdout.buffer.flush()


def main() -> None:
    """Answers requests until the other side closes."""
    if llvm.llvm_version_info[0] < OLDEST_LLVM:
        sys.exit("it is older than llvmlite 0.45 (`pip install --upgrade llvmlite`)")
    # Under an emulator, this Python may be of another architecture than softwarp.
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    for option in options:
        llvm.set_option("softwarp", option)
    reply("ready")

    while header := sys.stdin.buffer.readline():
        processor, features, length = header.decode().split(" ")
        text = sys.stdin.buffer.read(int(length)).decode()
        try:
            reply("object", compile_module(text, processor, features))
        except RuntimeError as error:
            reply("error", str(error).encode())


main()
