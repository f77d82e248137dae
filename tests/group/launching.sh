# shellcheck shell=bash disable=SC2034
# What the tests of launchers share. Their first argument is the build folder.
# shellcheck source=tests/support/checks.sh
source "$(dirname "${BASH_SOURCE[0]}")/../support/checks.sh"

build=$1
run=$build/bin/millrace-run
halo=$build/tests/halo_exchange
ring=$build/tests/ring
suite=("$build/tests/test_group" --order decl --abort)

# expect_halo WHERE RANKS OUTCOME: the example gave the answer that it gives alone.
expect_halo() {
    answer=${answer:-$(MILLRACE_SIZE=1 "$halo" | grep -Eo 'checksum [0-9a-f]+')}
    expect "the halo exchange on $2 ranks $1 has the same answer" "$3" "ranks $2, $answer"$'\nstatus 0$'
}

# await SENTENCE COMMAND...: waits until the command succeeds.
await() {
    local deadline=$((SECONDS + 60))
    until "${@:2}"; do
        ((SECONDS < deadline)) || fail "$1"
        sleep 0.02
    done
    echo "ok: $1"
}

# as_ranks 'RANK...' COMMAND...: runs them together, and fails if any does.
as_ranks() {
    local rank process status=0 processes=()
    for rank in $1; do
        RANK=$rank "${@:2}" &
        processes+=($!)
    done
    for process in "${processes[@]}"; do
        wait "$process" || status=$?
    done
    return $status
}

# Starts this test again with a network of its own, which has only loopback. Fails if it cannot.
isolate_network() {
    if [[ ! ${isolated:-} ]]; then
        unshare --map-root-user --net true 2>/dev/null || return 1
        rm -r "$scratch"
        isolated=yes exec unshare --map-root-user --net "$0" "$build"
    fi
    PATH+=:/usr/sbin:/sbin
    ip link set lo up
}

skip() {
    echo "skipped: $*"
    exit 77
}
