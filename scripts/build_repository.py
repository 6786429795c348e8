"""Lays out a built extension as a repository for `INSTALL duckstring FROM '<directory>'`."""

import argparse
import gzip
from pathlib import Path


def platform_of(extension: bytes) -> str:
    """The footer ends with the platform, a 32-byte format version and a 256-byte signature."""
    return extension[-320:-288].rstrip(b"\0").decode()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("extension", type=Path)
    parser.add_argument("repository", type=Path)
    parser.add_argument("versions", nargs="+", help="DuckDB versions, such as 2.0.1")
    arguments = parser.parse_args()

    content = arguments.extension.read_bytes()
    compressed = gzip.compress(content, compresslevel=6, mtime=0)
    for version in arguments.versions:
        directory = arguments.repository / f"v{version}" / platform_of(content)
        directory.mkdir(parents=True, exist_ok=True)
        # DuckDB asks a directory for the plain file and a web server for the compressed one.
        (directory / arguments.extension.name).write_bytes(content)
        (directory / f"{arguments.extension.name}.gz").write_bytes(compressed)
    print(f"INSTALL duckstring FROM '{arguments.repository.resolve()}';")


if __name__ == "__main__":
    main()
