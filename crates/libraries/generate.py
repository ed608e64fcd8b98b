#!/usr/bin/env python3
"""Writes this crate's generated files from the headers of NVIDIA's libraries.

Usage: generate.py INCLUDE_FOLDER...

Only names and numbers are taken: the constants that the sources mention, every status code, and
the functions that the sources do not. Run it again after implementing one of those.
"""

import re
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path

SOURCES = Path(__file__).parent / "src"
BANNER = "// Written by generate.py. Do not edit.\n"
HEADERS = ["cublas_v2.h", "cublasLt.h", "cufft.h", "curand.h", "nvml.h"]
# For each library: its functions' prefix, its headers, its statuses' enumeration, and the names
# that no header has but PyTorch or cuSOLVER imports.
LIBRARIES = {
    "BLAS": (
        "cublas",
        ["cublas_api.h", "cublas.h", "cublasLt.h", "cublasXt.h"],
        "CUBLAS_STATUS_SUCCESS",
        ["cublasSetEnvironmentMode"],
    ),
    "FFT": ("cufft", ["cufft.h", "cufftXt.h"], "CUFFT_SUCCESS", ["cufftXtMakePlanGuru64"]),
    "RAND": ("curand", ["curand.h"], "CURAND_STATUS_SUCCESS", []),
    "NVML": ("nvml", ["nvml.h"], "NVML_SUCCESS", []),
}


def without_comments(text: str) -> str:
    return re.sub(r"/\*.*?\*/|//[^\n]*", "", text, flags=re.DOTALL)


def functions(text: str, prefix: str) -> set[str]:
    """The functions that a header declares and does not define."""
    text = re.sub(r"^\s*#(?:.*\\\n)*.*", "", text, flags=re.MULTILINE)
    declaration = rf"(?:API|DECLDIR|nvmlReturn_t)\s*\*?\s+({prefix}\w+)\s*\([^;{{]*;"
    return set(re.findall(declaration, text))


def values(folders: list[Path], names: list[str]) -> list[int]:
    """What the C compiler says that each constant is."""
    source = "".join(f"#include <{header}>\n" for header in ["stdio.h", *HEADERS])
    prints = "".join(f'printf("%lld\\n", (long long){name});\n' for name in names)
    with tempfile.TemporaryDirectory() as folder:
        command = ["cc", "-w", *(f"-I{each}" for each in folders), "-xc", "-", f"-o{folder}/probe"]
        subprocess.run(command, input=f"{source}int main() {{{prints}}}", text=True, check=True)
        return [int(line) for line in subprocess.check_output([f"{folder}/probe"]).split()]


def main(folders: list[Path]) -> None:
    def read(header: str) -> str:
        paths = [folder / header for folder in folders]
        return "".join(without_comments(path.read_text()) for path in paths if path.exists())

    files = [path for path in SOURCES.rglob("*.rs") if path.parent.name != "generated"]
    mentioned = set(re.findall(r"\w+", "".join(without_comments(p.read_text()) for p in files)))
    # A routine of cuBLAS that has indices is also exported with a suffix.
    mentioned |= {f"{name}_64" for name in mentioned}

    declared = set(re.findall(r"\w+", "".join(map(read, [*HEADERS, "cublas_api.h"]))))
    declared |= set(re.findall(r"\w+", read("library_types.h")))
    pattern = r"(CU(BLAS|BLASLT|FFT|RAND|DA_[RC])|NVML)_\w+"
    names = sorted(name for name in mentioned & declared if re.fullmatch(pattern, name))
    constants = BANNER + "\n"
    for name, value in zip(names, values(folders, names), strict=True):
        constants += f"pub const {name}: {'i32' if value < 0 else 'u32'} = {value};\n"

    missing = BANNER
    for library, (prefix, headers, success, private) in LIBRARIES.items():
        text = "".join(map(read, headers))
        enumeration = re.search(rf"\{{\s*({success}\b.*?)\}}", text, re.DOTALL)
        assert enumeration, success
        statuses = re.findall(r"(\w+)\s*=", enumeration[1])
        constants += f"\npub const {library}_STATUSES: &[(u32, &std::ffi::CStr)] = &[\n"
        for name, value in zip(statuses, values(folders, statuses), strict=True):
            constants += f'    ({value}, c"{name}"),\n'
        constants += "];\n"

        lacking = " ".join(sorted(functions(text, prefix) - mentioned | set(private)))
        lines = textwrap.fill(lacking, 100, initial_indent="    ", subsequent_indent="    ")
        missing += f"\nmissing! {{\n    {library}:\n{lines}\n}}\n"

    (SOURCES / "generated/constants.rs").write_text(constants)
    (SOURCES / "generated/missing.rs").write_text(missing)


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    main([Path(argument) for argument in sys.argv[1:]])
