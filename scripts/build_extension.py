"""Compiles the crate and appends the footer that makes the library a DuckDB extension."""

import argparse
import json
import os
import subprocess
from pathlib import Path

NAME = "duckstring"
ROOT = Path(__file__).resolve().parents[1]
# The oldest DuckDB whose stable C API has everything the extension calls.
C_API_VERSION = "v1.5.6"


def compile_library(cargo_arguments: list[str]) -> tuple[Path, str, str]:
    """Returns the shared library, the crate's version and DuckDB's name for the platform."""
    command = ["cargo", "build", "--message-format=json-render-diagnostics", *cargo_arguments]
    done = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, text=True, check=False)
    if done.returncode != 0:
        raise SystemExit(done.returncode)
    messages = [json.loads(line) for line in done.stdout.splitlines()]
    artifact = next(
        m for m in messages if m["reason"] == "compiler-artifact" and m["target"]["name"] == NAME
    )
    package = artifact["package_id"]
    build_script = next(
        m for m in messages if m["reason"] == "build-script-executed" and m["package_id"] == package
    )
    files = map(Path, artifact["filenames"])
    library = next(file for file in files if file.suffix in {".so", ".dylib", ".dll"})
    version = package.rpartition("#")[2].rpartition("@")[2]
    return library, version, dict(build_script["env"])["DUCKDB_PLATFORM"]


def footer(version: str, platform: str) -> bytes:
    """DuckDB reads eight 32-byte fields, last first, then a signature that is empty here."""
    section_header = b"\x00\x93\x04\x10duckdb_signature\x80\x04"
    fields = ["", "", "", "C_STRUCT", f"v{version}", C_API_VERSION, platform, "4"]
    return section_header + b"".join(f.encode().ljust(32, b"\0") for f in fields) + bytes(256)


def replace_file(path: Path, content: bytes) -> None:
    """Writing in place would crash any DuckDB that has the old file loaded."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_suffix(f".{os.getpid()}")
    draft.write_bytes(content)
    draft.replace(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("profile", choices=["debug", "release"])
    parser.add_argument("--target", help="a Rust target triple, to cross-compile")
    arguments = parser.parse_args()

    cargo_arguments = ["--release"] if arguments.profile == "release" else []
    if arguments.target:
        cargo_arguments += ["--target", arguments.target]
    library, version, platform = compile_library(cargo_arguments)

    content = library.read_bytes() + footer(version, platform)
    output = ROOT / "build" / arguments.profile
    for directory in (output, output / "extension" / NAME):
        replace_file(directory / f"{NAME}.duckdb_extension", content)


if __name__ == "__main__":
    main()
