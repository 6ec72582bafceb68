# The virtual environment that scripts/lint and scripts/test-python share, whatever the BUILD.
# shellcheck shell=bash

venv=build/python-venv

# The pins are for Debian 12's Python 3.11. Several have no release for 3.10, which takes the newest that it can.
make_venv() {
    local requirements=scripts/lib/python-requirements.txt python=${PHASEDIV_PYTHON:-/usr/bin/python3} unpin=
    mkdir -p build || return
    "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))' || unpin='/^(mypy|ruff)=/!s/==.*//'
    (
        flock 9 || exit
        cmp -s "$requirements" "$venv/installed" && exit
        "$python" -m venv --clear "$venv" &&
            "$venv/bin/pip" install --quiet --no-compile --requirement <(sed -E "$unpin" "$requirements") &&
            cp "$requirements" "$venv/installed"
    ) 9>"$venv.lock"
}
