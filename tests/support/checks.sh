# shellcheck shell=bash
# What the tests written in shell share: `root`, a `scratch` folder outside it, and assertions.
set -euo pipefail

# shellcheck disable=SC2034
root=$(realpath "$(dirname "${BASH_SOURCE[0]}")/../..")
scratch=$(mktemp -d -t millrace-test.XXXXXX)
trap 'rm -rf "$scratch"' EXIT

fail() {
    echo "FAILED: $*" >&2
    exit 1
}

# expect SENTENCE TEXT PATTERN: the text matches the extended regular expression.
expect() {
    [[ $2 =~ $3 ]] || fail "$1: '$3' is not in:"$'\n'"$2"
    echo "ok: $1"
}

# expect_no SENTENCE TEXT PATTERN
expect_no() {
    [[ ! $2 =~ $3 ]] || fail "$1: found '${BASH_REMATCH[0]}'"
    echo "ok: $1"
}

# outcome COMMAND...: prints all that the command prints, then its exit status.
outcome() {
    local status=0
    "$@" 2>&1 || status=$?
    echo "status $status"
}
