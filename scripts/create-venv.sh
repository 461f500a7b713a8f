#!/bin/sh
# Create .venv with the Python of .python-version, and install uv into it. $PYTHON overrides the search.
set -eu
version=$(cat .python-version)

has_required_version() {
  "$1" -c "import ensurepip, sys; sys.exit('%d.%d' % sys.version_info[:2] != '$version')" 2>/dev/null
}

find_interpreter() {
  if [ -n "${PYTHON:-}" ]; then set -- "$PYTHON"; else set -- "python$version" python3 python; fi
  for candidate; do
    if has_required_version "$candidate"; then
      echo "$candidate"
      return
    fi
  done
  # An installed uv also knows its own interpreters, and can download one.
  [ -z "${PYTHON:-}" ] && command -v uv >/dev/null &&
    uv run --quiet --no-project --isolated --python "$version" python -c 'import sys; print(sys._base_executable)' 2>/dev/null
}

if ! interpreter=$(find_interpreter); then
  echo "Install Python $version with its venv module (or install uv), or run make PYTHON=/path/to/python$version." >&2
  exit 1
fi
"$interpreter" -m venv --clear .venv
.venv/bin/python -m pip install --quiet --disable-pip-version-check --only-binary :all: --constraint constraints.txt uv
