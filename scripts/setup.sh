# Set-up that the other scripts share. Source it: it moves to the repository's root.
# shellcheck shell=bash
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

announce() {
    printf '\n== %s\n' "$*"
}

fail() {
    echo "$0: $*" >&2
    exit 1
}

# exclusively COMMAND...: scripts that run side by side take turns at installing.
exclusively() {
    flock --close scripts/setup.sh "$@"
}

# install_packages NAME...: installs those that are missing.
install_packages() {
    local name missing=() as_root=()
    command -v apt-get >/dev/null ||
        fail "this needs Debian or Ubuntu; elsewhere, install $* and use cmake --preset quick"
    for name; do
        [[ $(dpkg-query --show --showformat='${db:Status-Status}' "$name" 2>&1) == installed ]] ||
            missing+=("$name")
    done
    ((${#missing[@]})) || return 0

    announce "Installing ${missing[*]}"
    if ((EUID)); then
        command -v sudo >/dev/null || fail "there is no sudo: as root, apt-get install ${missing[*]}"
        as_root=(sudo)
    fi
    exclusively "${as_root[@]}" apt-get -qq update
    exclusively "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
        apt-get -qq install --no-install-recommends "${missing[@]}"
}

# install_python EXTRA: puts the package in .venv, with one of the extras in pyproject.toml.
# Being editable, it compiles nothing.
install_python() {
    local installed=.venv/installed-$1
    cmp --silent pyproject.toml "$installed" && return
    install_packages python3 python3-venv
    announce "Installing the Python $1 tools in .venv"
    [[ -x .venv/bin/pip ]] || python3 -m venv .venv
    .venv/bin/pip install --quiet --disable-pip-version-check --editable ".[$1]"
    cp pyproject.toml "$installed"
}

# install_conda PREFIX SPEC...: brings a conda-forge environment, such as build-conda/NAME, to the
# newest packages that meet the specs. Those that it has already are kept.
install_conda() {
    local tools=build-conda/rattler
    announce "Installing ${*:2} from conda-forge in $1"
    install_packages python3 python3-venv
    exclusively test -x "$tools/bin/pip" || exclusively python3 -m venv "$tools"
    exclusively "$tools/bin/pip" install --quiet --disable-pip-version-check 'py-rattler==0.30.*'
    exclusively "$tools/bin/python" - "$@" <<'END'
import asyncio, os, sys
from rattler import VirtualPackage, install, solve

async def main(prefix, *specs):
    records = await solve(["conda-forge"], specs, virtual_packages=VirtualPackage.detect())
    await install(records, os.path.abspath(prefix), show_progress=False)

asyncio.run(main(*sys.argv[1:]))
os._exit(0)  # rattler's threads can abort an interpreter that is shutting down
END
}

# Puts the engines that the bridges in examples/ are built against in build-conda/engines.
install_engines() {
    engines=$PWD/build-conda/engines
    install_conda "$engines" 'onnxruntime-cpp 1.24.* *_cpu' 'llama.cpp 9222.* cpu_*'
}

install_build_packages() {
    install_packages build-essential cmake ninja-build pkg-config \
        libhwloc-dev libsqlite3-dev libcjson-dev libcmocka-dev libstb-dev
}

# configure PRESET [CMAKE_OPTION]...: also sets build_dir to the preset's folder.
configure() {
    install_build_packages
    build_dir=build-$1
    [[ $1 != quick ]] || build_dir=build
    announce "Configuring the $1 preset in $build_dir"
    cmake --preset "$@"
}
