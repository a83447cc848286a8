# shellcheck shell=bash
# Sourced by the other scripts. `use_postgres` puts the programs of PostgreSQL 15 or later first on
# PATH. If there are none, it installs Debian's (as root) or conda-forge's (with micromamba).
postgres_prefix=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)/.venv-postgres

use_postgres() {
  local programs
  programs=$(find_postgres) ||
    { install_debian_postgres >&2 && programs=$(find_postgres); } ||
    { install_conda_postgres >&2 && programs=$(find_postgres); } || {
    echo "Found no PostgreSQL 15 or later, and could not install it. Install it" \
      "(sudo apt-get install postgresql) and put its initdb on PATH, or install micromamba." >&2
    return 1
  }
  export PATH="$programs:$PATH"
}

# Prints the directory of the first that is new enough: PATH's, Debian's newest, then our own.
find_postgres() {
  local initdb
  while read -r initdb; do
    if [[ -x $initdb && $("$initdb" --version) =~ \)\ ([0-9]+) ]] && ((BASH_REMATCH[1] >= 15)); then
      dirname "$(readlink -f "$initdb")"
      return
    fi
  done < <(
    command -v initdb || true
    printf '%s\n' /usr/lib/postgresql/*/bin/initdb | sort -rV
    echo "$postgres_prefix/bin/initdb"
  )
  return 1
}

install_debian_postgres() (
  [ "$(id -u)" = 0 ] && command -v apt-get >/dev/null || exit 1
  export DEBIAN_FRONTEND=noninteractive
  apt-get update -qq || exit 1
  [[ $(apt-cache policy postgresql | grep Candidate) =~ ([0-9]+) ]] || exit 1
  ((BASH_REMATCH[1] >= 15)) || exit 1
  echo "Installing Debian's PostgreSQL"
  # Without this setting, the package makes a cluster and runs it as a system service.
  setting=/etc/postgresql-common/createcluster.d/eventd-install.conf
  trap 'rm -f "$setting"' EXIT
  mkdir -p "$(dirname "$setting")" && echo "create_main_cluster = false" >"$setting" &&
    apt-get install -qq -y --no-install-recommends postgresql
)

install_conda_postgres() {
  command -v micromamba >/dev/null || return 1
  echo "Installing conda-forge's PostgreSQL in $postgres_prefix"
  micromamba create --quiet --yes --prefix "$postgres_prefix" \
    --override-channels --channel conda-forge "postgresql>=15"
}
