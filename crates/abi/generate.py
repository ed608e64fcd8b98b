#!/usr/bin/env python3
"""Writes this crate's generated files from a CUDA toolkit's headers.

Usage: generate.py INCLUDE_FOLDER_OF_CUDA_13 INCLUDE_FOLDER_OF_CUDA_12

Only names and numbers are taken. This script finds the names, and the C compiler (`cc`) says
what each is: a constant's value, and a field's type, offset and size.
"""

import re
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

# The structures and unions to generate. Those that they contain come with them.
RECORDS = """
    CUDA_ARRAY3D_DESCRIPTOR CUDA_ARRAY_DESCRIPTOR CUDA_GRAPH_INSTANTIATE_PARAMS
    CUDA_HOST_NODE_PARAMS_v1 CUDA_KERNEL_NODE_PARAMS_v1 CUDA_KERNEL_NODE_PARAMS_v2 CUDA_MEMCPY2D
    CUDA_MEMCPY3D CUDA_MEMCPY3D_PEER CUDA_MEMSET_NODE_PARAMS_v1 CUDA_MEM_ALLOC_NODE_PARAMS_v1
    CUDA_RESOURCE_DESC CUDA_RESOURCE_VIEW_DESC CUDA_TEXTURE_DESC CUctxCreateParams CUdevprop
    CUgraphEdgeData CUgraphExecUpdateResultInfo CUgraphNodeParams CUlaunchAttribute CUlaunchConfig
    CUmemAccessDesc CUmemAllocationProp CUmemPoolProps CUmemcpyAttributes CUstreamBatchMemOpParams
    CUtensorMap CUuuid

    cudaDeviceProp cudaFuncAttributes cudaGraphNodeParams cudaLaunchConfig_t cudaMemcpy3DParms
    cudaMemcpy3DPeerParms cudaPointerAttributes cudaResourceDesc cudaTextureDesc
""".split()  # noqa: SIM905

PRELUDE = """
#include <cuda.h>
#include <cuda_runtime_api.h>
"""
# Enumerations match `int` or `unsigned`, and what matches nothing is a pointer.
PROBES = r"""
#include <stddef.h>
#include <stdio.h>
#define TYPE(x) _Generic((x), char: "u8", unsigned char: "u8", unsigned short: "u16", int: "i32", \
    unsigned: "u32", long: "i64", long long: "i64", float: "f32", double: "f64", default: "u64")
#define CONSTANT(x) printf("%lld %zu\n", (long long)(x), sizeof(x));
#define FIELD(root, path, item) printf("%zu %zu %zu %zu %s\n", offsetof(root, path), \
    sizeof(((root *)0)->path), sizeof(((root *)0)->item), __alignof__(((root *)0)->item), \
    TYPE(((root *)0)->item));
"""
BANNER = "// Written by generate.py. Do not edit.\n"
RUST_KEYWORDS = {"fn", "type"}


class Compiler:
    """The C compiler, with the toolkit's headers included."""

    def __init__(self, headers: Path) -> None:
        self.command = ["cc", "-w", f"-I{headers}", "-x", "c", "-"]

    def preprocess(self, *flags: str) -> str:
        return subprocess.check_output([*self.command, "-E", *flags], input=PRELUDE, text=True)

    def ask(self, probes: list[str]) -> list[list[str]]:
        """The words that each probe prints."""
        source = PRELUDE + PROBES + "int main(void) {\n" + "\n".join(probes) + "\n}"
        with tempfile.TemporaryDirectory() as folder:
            program = f"{folder}/probe"
            subprocess.run([*self.command, "-o", program], input=source, text=True, check=True)
            output = subprocess.check_output([program], text=True)
        return [line.split() for line in output.splitlines()]


def braced(text: str, start: int) -> int:
    """The position after the brace that closes the one at `start`."""
    depth = 0
    for position in range(start, len(text)):
        depth += {"{": 1, "}": -1}.get(text[position], 0)
        if depth == 0:
            return position + 1
    raise ValueError("unbalanced braces")


@dataclass
class Record:
    """A structure or a union, as C text."""

    is_union: bool
    body: str


@dataclass
class Member:
    """A record's member. One with no name is an anonymous union."""

    name: str
    type_name: str = ""
    is_array: bool = False
    inline: Record | None = None


def members(body: str) -> Iterator[Member]:
    while body := body.strip():
        if nested := re.match(r"(struct|union) ?\w* ?\{", body):
            end = braced(body, nested.end() - 1)
            record = Record(nested[1] == "union", body[nested.end() : end - 1])
            name, body = body[end:].split(";", 1)
            yield Member(name.strip(), inline=record)
            continue
        declaration, body = body.split(";", 1)
        words = re.findall(r"\w+", declaration.split(",")[0].split("[")[0])
        type_name = "" if "*" in declaration else words[-2]
        for declarator in declaration.split(","):
            name = re.findall(r"\w+", declarator.split("[")[0])[-1]
            yield Member(name, type_name, "[" in declarator)


@dataclass
class Field:
    """A member, measured."""

    name: str
    rust_type: str
    offset: int
    size: int
    align: int


class Layouts:
    """Turns records into calls of the macros in `layout.rs`."""

    def __init__(self, compiler: Compiler, text: str, listed: list[str]) -> None:
        self.compiler = compiler
        self.records: dict[str, Record] = {}
        self.c_names: dict[str, str] = {}
        self.rust_names: dict[int, str] = {}
        self.output: dict[str, str] = {}
        for found in re.finditer(r"\b(struct|union) (\w+) ?\{", text):
            end = braced(text, found.end() - 1)
            record = Record(found[1] == "union", text[found.end() : end - 1])
            self.records[found[2]] = record
            self.c_names[found[2]] = f"{found[1]} {found[2]}"
            if alias := re.match(r" ?(\w+);", text[end : end + 100]):
                self.records.setdefault(alias[1], record)
        for old, new in re.findall(r"typedef (?:struct )?(\w+) (\w+);", text):
            if old in self.records:
                self.records.setdefault(new, self.records[old])
        # A record has several names in C, and the listed one wins.
        for name in listed:
            self.rust_names[id(self.records[name])] = name

    def named(self, name: str) -> str:
        """Generates a record that C has a name for, and returns its name in Rust."""
        record = self.records[name]
        rust_name = self.rust_names.setdefault(id(record), name)
        if rust_name not in self.output:
            self.generate(rust_name, record, self.c_names.get(name, name), "")
        return rust_name

    def generate(self, name: str, record: Record, root: str, prefix: str) -> Field:
        """Generates the record whose members C reaches as `root`'s `prefix` and their names."""
        declared = list(members(record.body))
        plain = [member for member in declared if member.inline is None]
        paths = [(prefix + member.name, "[0]" * member.is_array) for member in plain]
        answers = iter(self.compiler.ask([f"FIELD({root}, {p}, {p}{item})" for p, item in paths]))
        fields = []
        for member in declared:
            if member.inline is not None:
                inner_prefix = f"{prefix}{member.name}." if member.name else prefix
                field_name = member.name or "union"
                field = self.generate(f"{name}_{field_name}", member.inline, root, inner_prefix)
                field.name = field_name
            else:
                *numbers, rust_type = next(answers)
                offset, size, item_size, align = map(int, numbers)
                if member.type_name in self.records:
                    rust_type = self.named(member.type_name)
                if member.is_array:
                    rust_type = f"[{rust_type}; {size // item_size}]"
                field = Field(member.name, rust_type, offset, size, align)
            fields.append(field)

        start = fields[0].offset
        align = max(field.align for field in fields)
        end = max(field.offset + field.size for field in fields)
        size = -(-(end - start) // align) * align
        lines = union_lines(fields) if record.is_union else structure_lines(fields, size)
        macro = "union" if record.is_union else "structure"
        body = "".join(f"    {line},\n" for line in lines)
        self.output[name] = f"{macro}! {{\n    {name}, size {size}, align {align};\n{body}}}\n"
        return Field(name, name, start, size, align)


def spelled(name: str) -> str:
    return f"r#{name}" if name in RUST_KEYWORDS else name


def structure_lines(fields: list[Field], size: int) -> Iterator[str]:
    """Each field after its offset. Padding becomes fields too, so that every byte has a value."""
    position = 0
    for field in fields:
        offset = field.offset - fields[0].offset
        if position < offset:
            yield f"{position} => _padding{position}: [u8; {offset - position}]"
        yield f"{offset} => {spelled(field.name)}: {field.rust_type}"
        position = offset + field.size
    if position < size:
        yield f"{position} => _padding{position}: [u8; {size - position}]"


def union_lines(fields: list[Field]) -> Iterator[str]:
    for field in fields:
        if not field.name.startswith(("pad", "reserved")):
            yield f"{field.name} / from_{field.name}: {field.rust_type}"


def constants(compiler: Compiler, text: str) -> dict[str, list[tuple[str, int, str]]]:
    """The name, value and Rust type of each constant, by its enumeration."""
    groups = {}
    for tag, body, alias in re.findall(r"\benum (\w+) ?\{(.*?)\} ?(\w*)", text):
        names = [item.split("=")[0].strip() for item in body.split(",") if item.strip()]
        if names[0].startswith(("CU", "cuda")):
            groups[alias or tag] = names
    number = r"(?:\(\(\w+\))?-?(?:0x[0-9a-fA-F]+|\d+)\)?"
    macros = re.findall(
        rf"^#define ((?:CU_|CUDA|cuda)\w+) {number}$", compiler.preprocess("-dM"), re.MULTILINE
    )
    groups["The driver's macros"] = sorted(name for name in macros if name.startswith("CU"))
    groups["The runtime's macros"] = sorted(name for name in macros if name.startswith("cuda"))

    answers = iter(
        compiler.ask([f"CONSTANT({name})" for names in groups.values() for name in names])
    )
    found = defaultdict(list)
    for group, names in groups.items():
        for name in names:
            value, size = map(int, next(answers))
            found[group].append(
                (name, value, "u64" if size == 8 else "i32" if value < 0 else "u32")
            )
    return found


def versions(headers: Path) -> list[str]:
    """Each driver function, its per-thread suffix or `-`, and when each signature of it came."""
    files = ["cudaTypedefs.h", "cudaGLTypedefs.h", "cudaProfilerTypedefs.h"]
    text = "".join((headers / file).read_text() for file in files)
    text = re.sub(r"/\*.*?\*/|//[^\n]*", "", text, flags=re.DOTALL)
    found: dict[str, set[int]] = defaultdict(set)
    suffixes: dict[str, str] = {}
    for name, version, suffix in re.findall(r"\*PFN_(\w+?)_v(\d+)(?:_(pt..))?\)", text):
        if suffix:
            suffixes[name] = suffix
        else:
            found[name].add(int(version))
    return [
        f"{name} {suffixes.get(name, '-')} {' '.join(map(str, sorted(found[name])))}"
        for name in sorted(found)
    ]


def declarations(compiler: Compiler) -> str:
    """The headers' text, on one line and without attributes."""
    text = re.sub(r"\s+", " ", compiler.preprocess("-P"))
    return re.sub(r"__attribute__ ?\(\((?:[^()]|\([^()]*\))*\)\) ?|_Alignas\(\d+\) ?", "", text)


def old_properties(headers: Path, new: Layouts) -> str:
    """CUDA 12's `cudaDeviceProp`, which alone of its structures is not the start of 13's."""
    name = "cudaDeviceProp"
    compiler = Compiler(headers)
    old = Layouts(compiler, declarations(compiler), [name, "CUuuid"])
    old.named(name)
    newer = {member.name for member in members(new.records[name].body)}
    common = [member.name for member in members(old.records[name].body) if member.name in newer]
    copies = "".join(f"        self.{it} = new.{it};\n" for it in common if it != "reserved")
    return (
        old.output[name].replace(name, f"{name}_cuda12")
        + f"\nimpl {name}_cuda12 {{\n    pub fn copy_common_fields(&mut self, new: &{name}) {{\n"
        + f"{copies}    }}\n}}\n"
    )


def main(headers: Path, old_headers: Path) -> None:
    compiler = Compiler(headers)
    text = declarations(compiler)
    files = {name: BANNER for name in ("driver_constants.rs", "runtime_constants.rs")}

    groups = constants(compiler, text)
    for group, items in groups.items():
        lines = [f"pub const {name}: {kind} = {value};\n" for name, value, kind in items]
        api = "driver" if items[0][0].startswith("CU") else "runtime"
        files[f"{api}_constants.rs"] += f"\n// {group}\n" + "".join(lines)

    layouts = Layouts(compiler, text, RECORDS)
    for name in RECORDS:
        layouts.named(name)
    files["layouts.rs"] = "\n".join([BANNER, *(text for _, text in sorted(layouts.output.items()))])
    files["cuda12.rs"] = f"{BANNER}\n{old_properties(old_headers, layouts)}"

    # Each status's number, and its name in each API or `-`.
    driver = {value: name for name, value, _ in groups["CUresult"]}
    runtime = {value: name for name, value, _ in groups["cudaError"]}
    codes = [f"{n} {driver.get(n, '-')} {runtime.get(n, '-')}" for n in sorted(driver | runtime)]
    files["codes.txt"] = "\n".join(codes) + "\n"
    files["versions.txt"] = "\n".join(versions(headers)) + "\n"

    for name, content in files.items():
        (Path(__file__).parent / "src" / "generated" / name).write_text(content)


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(Path(sys.argv[1]), Path(sys.argv[2]))
