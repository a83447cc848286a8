# shellcheck shell=bash
# Sourced by the other scripts. `use_chromium` installs Debian's Chromium, as root, if PATH has none.
use_chromium() {
  command -v chromium chromium-browser >/dev/null || install_debian_chromium >&2 || {
    echo "Found no Chromium, and could not install it. On Debian, run" \
      "sudo apt-get install --no-install-recommends chromium fonts-dejavu-core" >&2
    return 1
  }
}

install_debian_chromium() {
  [ "$(id -u)" = 0 ] && command -v apt-get >/dev/null || return 1
  echo "Installing Debian's Chromium"
  apt-get update -qq && DEBIAN_FRONTEND=noninteractive \
    apt-get install -qq -y --no-install-recommends chromium fonts-dejavu-core
}
