# shellcheck shell=bash
# What the comparisons share.

fail() {
    echo "${0##*/}: $*" >&2
    exit 1
}

# find_peer VARIABLE PROGRAM PACKAGE...
# Exports VARIABLE as a prefix that has bin/PROGRAM. Unless it is set, installs the packages.
find_peer() {
    local name=${*:3} prefix=${!1:-}
    if [[ -z $prefix ]]; then
        prefix=${XDG_CACHE_HOME:-$HOME/.cache}/millrace/${name//[ =]/-}
        if [[ ! -x $prefix/bin/$2 ]]; then
            command -v micromamba >/dev/null ||
                fail "installing $name takes micromamba; install it, or set $1"
            echo "Installing $name from conda-forge into $prefix" >&2
            micromamba create --yes --quiet --prefix "$prefix" \
                --override-channels --channel conda-forge "${@:3}" >&2
        fi
    fi
    [[ -x $prefix/bin/$2 ]] || fail "$1: no $prefix/bin/$2"
    export "$1=$prefix"
}

# leave_the_network COMMAND...
# Not every peer can be told to listen on loopback alone, so COMMAND starts again in a network that
# has nothing else.
leave_the_network() {
    local alone=(unshare --map-root-user --net)
    if [[ -n ${COMPARISON_IS_ALONE:-} ]]; then
        ip link set lo up
    elif "${alone[@]}" ip link set lo up 2>/dev/null; then
        COMPARISON_IS_ALONE=1 exec "${alone[@]}" "$@"
    else
        echo "No network namespace can be made here, so the other libraries may listen on every" \
            "interface while they run." >&2
    fi
}
