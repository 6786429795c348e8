"""Lays out a built extension as a repository that DuckDB can install it from, signed if asked."""

import argparse
import gzip
import subprocess
from hashlib import sha256
from pathlib import Path

SIGNATURE_BYTES = 256
CHUNK_BYTES = 1 << 20


def platform_of(extension: bytes) -> str:
    """The footer ends with the platform, a 32-byte format version and a 256-byte signature."""
    return extension[-320:-288].rstrip(b"\0").decode()


def openssl(*arguments: str | Path, stdin: bytes = b"") -> bytes:
    done = subprocess.run(["openssl", *arguments], input=stdin, capture_output=True)
    if done.returncode != 0:
        raise SystemExit(f"openssl {arguments[0]} failed: {done.stderr.decode().strip()}")
    return done.stdout


def generate_key(key: Path) -> None:
    private = openssl("genpkey", "-algorithm", "RSA", "-pkeyopt", "rsa_keygen_bits:2048")
    key.parent.mkdir(parents=True, exist_ok=True)
    key.touch(mode=0o600, exist_ok=False)
    key.write_bytes(private)
    print(f"-- Generated the private key {key}. Keep it secret, and sign each release with it.")


def signed(extension: bytes, key: Path) -> bytes:
    """DuckDB checks a signature of the hash of the hashes of the file's chunks."""
    body = extension[:-SIGNATURE_BYTES]
    chunks = (body[at : at + CHUNK_BYTES] for at in range(0, len(body), CHUNK_BYTES))
    digest = sha256(b"".join(sha256(chunk).digest() for chunk in chunks)).digest()
    signature = openssl(
        "pkeyutl", "-sign", "-inkey", key, "-pkeyopt", "digest:sha256", stdin=digest
    )
    if len(signature) != SIGNATURE_BYTES:
        raise SystemExit(f"DuckDB takes only an RSA key of 2048 bits, which {key} is not")
    return body + signature


def literal(text: object) -> str:
    return "'" + str(text).replace("'", "''") + "'"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("extension", type=Path)
    parser.add_argument("repository", type=Path)
    parser.add_argument("versions", nargs="+", help="DuckDB versions, such as 2.0.1")
    parser.add_argument(
        "--key", type=Path, help="a private key, which is generated if it is absent"
    )
    arguments = parser.parse_args()

    content, repository = arguments.extension.read_bytes(), arguments.repository.resolve()
    if arguments.key:
        key = arguments.key.expanduser().resolve()
        if key.is_relative_to(repository):
            raise SystemExit(f"The private key must not lie in {repository}, which is published")
        if not key.exists():
            generate_key(key)
        content = signed(content, key)
    compressed = gzip.compress(content, compresslevel=6, mtime=0)
    for version in arguments.versions:
        directory = repository / f"v{version}" / platform_of(content)
        directory.mkdir(parents=True, exist_ok=True)
        # Which of the two DuckDB asks for depends on its version and on where the repository is.
        (directory / arguments.extension.name).write_bytes(content)
        (directory / f"{arguments.extension.name}.gz").write_bytes(compressed)
    if not arguments.key:
        print(f"INSTALL duckstring FROM {literal(repository)};")
        return
    public = openssl("pkey", "-in", key, "-pubout").decode()
    (repository / "public_key.pem").write_text(public)
    print(f"""SET allow_extension_repositories = 'allowed';
CREATE EXTENSION REPOSITORY duckstring WITH PREFIX {literal(repository)}
USING PUBLIC KEY {literal(public.strip())};
INSTALL duckstring FROM duckstring;
LOAD duckstring FROM duckstring;""")


if __name__ == "__main__":
    main()
