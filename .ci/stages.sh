# The stages of .ci/run. Each is a function, stage_NAME, that also works by itself.
# shellcheck shell=bash disable=SC2034
# shellcheck source=scripts/setup.sh
source "$(dirname "${BASH_SOURCE[0]}")/../scripts/setup.sh"

# The lanes run side by side, so that neither leaves a core idle. Only the first uses build/.
first_lane=(quickstart test torch prefix packaging versions)
second_lane=(sanitize bridges lint sanitize-isas thread fuzz oldest-cuda)

# A stage that is named here runs only when these files, as Git pathspecs, have changed. They are
# what it is there to check, and not all that it compiles: no operator's kernel is among them.
build_files=".ci/stages.sh scripts/setup.sh CMakePresets.json *CMakeLists.txt cmake"
declare -A inputs=(
    [packaging]="$build_files scripts/check-install tests/install pyproject.toml
        python/visops/__init__.py python/visops/_native.py python/visops/_tune.py"
    [versions]="$build_files scripts/test-versions db arch/cpu.c"
    [sanitize-isas]="$build_files arch/simd* kernels/cpu"
    [thread]="$build_files core/futex.h core/locks.* arch/affinity.* arch/parallel.* arch/pool.*
        arch/rendezvous.* arch/threads.* arch/torch_team.* plans/cache.* plans/context.* plans/plan.*
        plans/recorder.* plans/run.c plans/select.c plans/workers.c tests/hosts.* tests/test_hosts.c
        tests/test_races.c tests/test_threads.c tests/test_workers.c"
    [fuzz]="$build_files scripts/fuzz tests/fuzz db core/fields.* core/sizes.* core/text.*
        plans/line.* plans/sku.* plans/stored.* plans/tunings.* examples/models/safetensors.*"
    [oldest-cuda]="$build_files scripts/check-oldest-cuda arch/cuda.* arch/cublaslt.*
        kernels/cuda/ptx"
)

export CTEST_PARALLEL_LEVEL=2
export CCACHE_NOHASHDIR=1 # or objects with debugging information would serve one checkout only

# What both lanes use.
prepare() {
    install_build_packages
    install_packages ccache
    install_python test
    install_python lint
}

# build PRESET
build() {
    configure "$1" -DVISOPS_WERROR=ON
    cmake --build --preset "$1"
}

# It comes first, as it does for a new user. The next stage keeps its CPU kernels.
stage_quickstart() {
    scripts/quickstart -DVISOPS_WERROR=ON
}

stage_test() {
    scripts/test -DVISOPS_WERROR=ON
    [[ $(readelf --wide --sections build/libvisops.so) == *.nv_fatbin* ]] ||
        fail "libvisops.so holds no CUDA code: put nvcc on PATH"
}

stage_torch() {
    build quick
    scripts/test-torch
}

# Any operator can break the exported names, the size, or the headers as C++.
stage_prefix() {
    build quick
    scripts/check-install build prefix
}

stage_packaging() {
    build quick
    scripts/check-install build deb tarball fetch wheel git editable
}

stage_versions() {
    scripts/test-versions
}

stage_lint() {
    scripts/lint
}

# The instruction sets share a kernel's source, so one of them stands for all in a usual run.
# AddressSanitizer does not see the masked loads and stores of AVX-512.
other_isas='\.(portable|avx512)$'
grep -qw avx2 /proc/cpuinfo || other_isas='\.(avx2|avx512)$'

stage_sanitize() {
    build sanitize
    announce "Tests under AddressSanitizer and UndefinedBehaviorSanitizer"
    ctest --preset sanitize --exclude-regex "$other_isas"
}

stage_sanitize-isas() {
    build sanitize
    announce "The other instruction sets under AddressSanitizer and UndefinedBehaviorSanitizer"
    ctest --preset sanitize --tests-regex "$other_isas"
}

# With the sanitizers, which find the leaks.
stage_bridges() {
    scripts/test-bridges sanitize -DVISOPS_WERROR=ON
}

stage_thread() {
    build thread
    announce "Concurrent select and run under ThreadSanitizer"
    ctest --preset thread
}

stage_fuzz() {
    scripts/fuzz
}

stage_oldest-cuda() {
    scripts/check-oldest-cuda
}
