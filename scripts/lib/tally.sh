# Counts outcomes for scripts/test and .ci/run, which source this file.
# shellcheck shell=bash

passed=0 failed=0 skipped=0
remarks=()
log=$(mktemp)
trap 'rm -f "$log"' EXIT
trap 'exit 130' INT

heading() {
    printf '\n== %s\n' "$1"
}

# fail WHAT [COUNT]
fail() {
    failed=$((failed + ${2:-1}))
    remarks+=("FAILED: $1")
}

# skip WHAT WHY
skip() {
    skipped=$((skipped + 1))
    remarks+=("skipped: $1: $2")
}

# logged WHAT COMMAND...: shows the command's output, keeps it in $log, and sets $status.
logged() {
    heading "$1"
    "${@:2}" </dev/null 2>&1 | tee "$log"
    status=${PIPESTATUS[0]}
}

# count WHAT PASSED FAILED: adds what the last logged command reported. A bad exit status is a failure whatever it
# reported, and so is running no test.
count() {
    passed=$((passed + $2))
    if (($3 > 0)); then
        fail "$1" "$3"
    elif ((status != 0)); then
        fail "$1 (exit status $status)"
    elif (($2 == 0)); then
        fail "$1 (no test ran)"
    fi
}

# step WHAT COMMAND...: one test, which passes if the command succeeds. Returns whether it did.
step() {
    logged "$@"
    count "$1" $((status == 0)) 0
    ((status == 0))
}

# number PATTERN: the last number in $log that fits the one group of an extended regular expression, or 0.
number() {
    local found
    found=$(sed -nE "s/$1/\\1/p" "$log" | tail -n 1)
    echo "${found:-0}"
}

# Adds a line such as finish prints.
count_summary() {
    count "$1" "$(number '^([0-9]+) passed, .*')" "$(number '^[0-9]+ passed, ([0-9]+) failed.*')"
}

# Prints the summary, and returns whether all passed.
finish() {
    heading Summary
    ((${#remarks[@]} == 0)) || printf '%s\n' "${remarks[@]}"
    echo "$passed passed, $failed failed, $skipped skipped"
    ((failed == 0))
}
