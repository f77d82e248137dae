# shellcheck shell=bash disable=SC2034
# What the tests of launchers share. Their first argument is the build folder.
# shellcheck source=tests/support/checks.sh
source "$(dirname "${BASH_SOURCE[0]}")/../support/checks.sh"

build=$1
run=$build/bin/millrace-run
halo=$build/tests/halo_exchange
ring=$build/tests/ring
life=$build/tests/life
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
    ip link set lo up || fail "loopback does not come up"
}

# Makes a second host, which has only loopback. `there COMMAND...` runs on it.
add_host() {
    unshare --net sleep 600 &
    holder=$!
    trap 'kill $holder; rm -rf "$scratch"' EXIT
    await "the second host exists" apart
    there ip link set lo up
}
apart() { [[ $(readlink "/proc/$holder/ns/net") != "$(readlink /proc/$$/ns/net)" ]]; }
there() { nsenter --target "$holder" --net "$@"; }

# join_hosts NAME PREFIX: a network on which this host is PREFIX.1 and the second is PREFIX.2.
join_hosts() {
    ip link add name "$1-a" type veth peer name "$1-b" netns "$holder"
    ip address add "$2.1/24" dev "$1-a"
    there ip address add "$2.2/24" dev "$1-b"
    ip link set "$1-a" up
    there ip link set "$1-b" up
    await "the network $1 has a carrier" has_carrier "$1"
}
has_carrier() { [[ $(ip link show "$1-a") == *'state UP'* && $(there ip link show "$1-b") == *'state UP'* ]]; }

# Sets `mpirun`. MPIRUN names another Open MPI than the distribution's.
find_mpirun() {
    mpirun=$(command -v "${MPIRUN:-mpirun.openmpi}") || skip "Open MPI's mpirun is not installed"
    export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 TMPDIR=$scratch
    # PMIx leaks a few bytes of its own.
    echo leak:libpmix.so >"$scratch/leaks"
    export LSAN_OPTIONS=suppressions=$scratch/leaks:print_suppressions=0
}

# Commands for `ring run`. The second is a process without the job's key that calls the rank's port.
# shellcheck disable=SC2016
own_ports='ss -Hltnp | grep "pid=$PPID,"'
stranger="MILLRACE_KEY= $life call \$($own_ports | awk '{print \$4}') || true"

# Of what such a job prints: the hosts that it listens on, then whatever else it said.
hosts_of_ports() {
    awk '/^LISTEN/ {sub(/:.*/, "", $4); print $4; next} !/^ring of/' | sort | xargs -d '\n'
}

skip() {
    echo "skipped: $*"
    exit 77
}
