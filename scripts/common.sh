# shellcheck shell=bash disable=SC2034  # The scripts that source this file use its variables.
# The Debian 12 packages that the project needs, and the steps that its scripts share.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

build_packages=(g++ cmake ninja-build pkg-config ccache libpq-dev librabbitmq-dev libssl-dev libfmt-dev libspdlog-dev
  nlohmann-json3-dev libtomlplusplus-dev prometheus-cpp-dev libcpp-httplib-dev)
server_packages=(postgresql-15 postgresql-15-wal2json rabbitmq-server)
test_packages=(openssl libgtest-dev libgmock-dev librapidcheck-dev libvalijson-dev libprotobuf-dev
  protobuf-compiler pgbouncer prometheus)
lint_packages=(clang-format-19 clang-tidy-19 shellcheck)

build_dir=${OUTBOX_BUILD_DIR:-build}

# require PACKAGE...: installs those that are missing.
require() {
  local package missing=() as_root=()
  for package; do
    [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] || missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  echo "Installing missing packages: ${missing[*]}" >&2
  ((EUID == 0)) || as_root=(sudo)
  "${as_root[@]}" scripts/install-packages "${missing[@]}"
}

# configure DIR [CMAKE_OPTION...]
configure() {
  cmake -S . -B "$1" -G Ninja --log-level=WARNING -DCMAKE_CXX_COMPILER_LAUNCHER=ccache "${@:2}"
}

# build DIR [CMAKE_OPTION...]
build() {
  configure "$@"
  cmake --build "$1" --parallel "$(nproc)"
}

# wait_until WHAT COMMAND...: repeats the command until it succeeds, for two minutes at most.
wait_until() {
  local deadline=$((SECONDS + 120))
  until "${@:2}"; do
    ((SECONDS < deadline)) || { echo "Timed out waiting until $1" >&2; return 1; }
    sleep 0.1
  done
}
