#!/bin/sh
# usage: run-suite.sh SUITE [--OPTION[=VALUE]...] [FILTER...]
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

exec "$suite" --color=never "$@"
