#!/usr/bin/env bash
# Prints the folder of PostgreSQL's server programs, and installs them if there are none: from
# conda-forge into the given folder, or else from the system's packages.
set -euo pipefail
prefix=$1

print_if_installed() {
    local initdb folder
    for initdb in "$prefix/bin/initdb" "$(command -v initdb)" /usr/lib/postgresql/*/bin/initdb; do
        [ -x "$initdb" ] || continue
        folder=$(dirname "$(realpath "$initdb")")
        if [ -x "$folder/postgres" ] && [ -x "$folder/psql" ]; then
            echo "$folder"
            exit 0
        fi
    done
}

if [ -n "${POSTGRES_BIN:-}" ]; then
    echo "$POSTGRES_BIN"
    exit 0
fi
print_if_installed
if command -v micromamba >/dev/null; then
    micromamba create --yes --quiet --prefix "$prefix" --override-channels -c conda-forge postgresql >&2
elif command -v apt-get >/dev/null; then
    as_root=(env DEBIAN_FRONTEND=noninteractive)
    [ "$(id -u)" = 0 ] || as_root=(sudo "${as_root[@]}")
    "${as_root[@]}" apt-get update -qq >&2
    "${as_root[@]}" apt-get install -qq --no-install-recommends postgresql >&2
fi
print_if_installed
echo "Install PostgreSQL's server or micromamba, or set POSTGRES_BIN to the folder of initdb." >&2
exit 1
