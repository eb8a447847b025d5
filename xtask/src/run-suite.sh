#!/bin/sh
# usage: run-suite.sh SUITE [--OPTION[=VALUE]...] [FILTER...]
# The tests judge shares of real samples, which a stall of the machine can spoil. So those that fail
# are named, and run once more, alone. A real fault fails both times.
suite=$1
shift

# The suite itself passes when a filter matches nothing, as it does once a test has been renamed.
options=
for argument; do
    case $argument in
    -*) options="$options $argument" ;;
    *)
        # shellcheck disable=SC2086
        if ! "$suite" --list $options "$argument" | grep ': test$' >/dev/null; then
            echo "error: no test matches '$argument'" >&2
            exit 1
        fi
        ;;
    esac
done

log=$(mktemp)
trap 'rm -f "$log"' EXIT

"$suite" --color=never "$@" 2>&1 | tee "$log"
grep -q '^test result: ok' "$log" && exit 0
grep -q '^test result: FAILED' "$log" || exit 1

failed=$(sed -n 's/^test \([^ ]*\) \.\.\. FAILED$/\1/p' "$log")
[ -n "$failed" ] || exit 1
echo "warning: running again, alone:" "$failed"
# shellcheck disable=SC2086
"$suite" --color=never --include-ignored --test-threads=1 --exact $failed
