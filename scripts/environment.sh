# shellcheck shell=bash
# Sourced by the other scripts. `use_environment NAME` installs scripts/locks/NAME.txt and eventd
# into a virtual environment, if either has changed, and puts it first on PATH.
# PYTHON picks the interpreter and VENV the directory.
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

use_environment() {
  local lock="$root/scripts/locks/$1.txt" venv="${VENV:-$root/.venv}" python="${PYTHON:-python3}"
  local stamp="$venv/.installed-$1" wanted
  wanted=$(cat "$lock" "$root/pyproject.toml" | cksum)
  if [ "$(cat "$stamp" 2>/dev/null)" != "$wanted" ]; then
    "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))' || {
      echo "eventd needs Python 3.11 or newer; set PYTHON to one" >&2
      exit 1
    }
    echo "Installing the $1 environment in $venv" >&2
    [ -x "$venv/bin/pip" ] || "$python" -m venv "$venv"
    "$venv/bin/pip" install --quiet --disable-pip-version-check --no-deps -r "$lock" -e "$root" >&2
    echo "$wanted" >"$stamp"
  fi
  export PATH="$venv/bin:$PATH"
}
