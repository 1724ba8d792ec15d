# shellcheck shell=bash
# Installs what a ./dev command needs and does not find. Sourced by ./dev, in the checkout's root.

# What outlives a checkout: the peers, servers for tests, toolchains, other Pythons and clang-tidy's results.
CACHE=${XDG_CACHE_HOME:-$HOME/.cache}/tensorhold
VENV=$PWD/.venv

# The system's interpreter comes first, since python3-dev and python3-venv belong to that one.
PYTHON=${PYTHON:-$(PATH=/usr/bin:$PATH command -v python3 || echo /usr/bin/python3)}

# Each line: who needs it, Debian's name for it, and a test that works on any distribution.
PACKAGES="
build     g++                    has_program c++
build     cmake                  has_program cmake
build     ninja-build            has_program ninja
build     ccache                 has_program ccache
build     pkg-config             has_program pkg-config
build     capnproto              has_program capnp
build     libcapnp-dev           has_header capnp/message.h
build     libzmq3-dev            has_header zmq.h
build     cppzmq-dev             has_header zmq.hpp
build     libabsl-dev            has_header absl/container/flat_hash_map.h
build     libfmt-dev             has_header fmt/format.h
build     libspdlog-dev          has_header spdlog/spdlog.h
build     libxxhash-dev          has_header xxhash.h
build     nlohmann-json3-dev     has_header nlohmann/json.hpp
build     libcli11-dev           has_header CLI/CLI.hpp
build     libtomlplusplus-dev    has_header toml++/toml.h
build     prometheus-cpp-dev     has_header prometheus/exposer.h
build     libcivetweb-dev        has_header civetweb.h
build     libcpp-httplib-dev     has_header httplib.h
build     libzip-dev             has_header zip.h
python    python3-venv           has_python_module ensurepip
python    python3-dev            has_python_headers
gtest     libgtest-dev           has_header gtest/gtest.h
gtest     libgmock-dev           has_header gmock/gmock.h
demo      dataset-fashion-mnist  test -d ${FASHION_MNIST_DIR:-/usr/share/datasets/fashion-mnist}
data      wordnet-base           test -f ${WORDNET_DIR:-/usr/share/wordnet}/data.noun
fuzz      clang-19               has_program clang++-19
fuzz      libclang-rt-19-dev     has_libfuzzer
chaos     iproute2               has_admin_program ip
chaos     nftables               has_admin_program nft
chaos     util-linux             has_program unshare
chaos     openssl                has_program openssl
shells    openssl                has_program openssl
shells    zsh                    has_program zsh
shells    iproute2               has_admin_program ip
wheel     git                    has_program git
systemd   systemd                has_program systemd-analyze
podman    mmdebstrap             has_program mmdebstrap
podman    buildah                has_program buildah
podman    podman                 has_program podman
podman    runc                   has_program runc
podman    iproute2               has_admin_program ip
podman    iptables               has_admin_program iptables
podman    dnsmasq-base           has_admin_program dnsmasq
podman    containernetworking-plugins test -x /usr/lib/cni/bridge
podman    golang-github-containernetworking-plugin-dnsname test -x /usr/lib/cni/dnsname
lint      git                    has_program git
lint      clang-format-19        has_program clang-format-19
lint      clang-tidy-19          has_program clang-tidy-19
lint      libclang-rt-19-dev     has_libfuzzer
lint      shellcheck             has_program shellcheck
"

say() { printf 'dev: %s\n' "$*" >&2; }
die() { say "$@" && exit 1; }

has_program() { command -v "$1" >/dev/null; }
has_admin_program() { PATH=$PATH:/usr/sbin:/sbin has_program "$1"; }
has_python_module() { "$PYTHON" -c "import $1" 2>/dev/null; }
is_debian() { grep -qx 'ID=debian' /etc/os-release 2>/dev/null; }

has_header() {
  local prefix prefixes
  IFS=: read -ra prefixes <<<"/usr:/usr/local:${CMAKE_PREFIX_PATH:-}"
  for prefix in "${prefixes[@]}"; do
    [[ -f $prefix/include/$1 ]] && return
  done
  return 1
}

has_python_headers() {
  [[ -f $("$PYTHON" -c 'import sysconfig; print(sysconfig.get_path("include"))' 2>/dev/null)/Python.h ]]
}

has_libfuzzer() {
  compgen -G "$(clang++-19 -print-resource-dir 2>/dev/null)/lib/*/libclang_rt.fuzzer*.a" >/dev/null
}

as_root() {
  if ((EUID == 0)); then
    "$@"
  elif has_program sudo; then
    sudo "$@"
  else
    die "there is no sudo here; run this as root, then try again: $*"
  fi
}

# need_system GROUP...: the lines of PACKAGES for these groups. None of them starts a service.
need_system() {
  local line missing=()
  while read -ra line; do
    if [[ ${#line[@]} -gt 0 && " $* " == *" ${line[0]} "* ]] && ! "${line[@]:2}"; then
      missing+=("${line[1]}")
    fi
  done <<<"$PACKAGES"
  ((${#missing[@]})) || return 0

  is_debian || die "install your distribution's counterparts of these Debian packages: ${missing[*]}"
  say "installing with apt-get: ${missing[*]}"
  as_root sh -c "apt-get -qq update && DEBIAN_FRONTEND=noninteractive \
    apt-get -qq install --no-install-recommends ${missing[*]} >/dev/null"
}

# need_python GROUP...: .venv, with the package's dependencies and these groups of pyproject.toml.
need_python() {
  if [[ ! -x $VENV/bin/pip ]]; then
    has_python_module tomllib || die "$PYTHON is older than 3.11; name a newer one in \$PYTHON"
    say "creating ${VENV#"$PWD"/} from $PYTHON"
    "$PYTHON" -m venv "$VENV"
  fi
  local wanted missing
  wanted=$("$VENV/bin/python" -c '
import sys, tomllib
project = tomllib.load(sys.stdin.buffer)
groups = [project["project"]["dependencies"], *(project["dependency-groups"][name] for name in sys.argv[1:])]
print(*(requirement for group in groups for requirement in group), sep="\n")' "$@" <pyproject.toml)

  # pip takes seconds to find that it has nothing to do, so what it was asked for is written down.
  touch "$VENV/installed.txt"
  mapfile -t missing < <(grep -vxFf "$VENV/installed.txt" <<<"$wanted")
  ((${#missing[@]})) || return 0
  say "installing into ${VENV#"$PWD"/}: ${missing[*]}"
  "$VENV/bin/pip" install --quiet --disable-pip-version-check "${missing[@]}"
  printf '%s\n' "${missing[@]}" >>"$VENV/installed.txt"
}

site_packages() { "$VENV/bin/python" -c 'import sysconfig; print(sysconfig.get_path("purelib"))'; }
python_version() { "$VENV/bin/python" -c 'import sysconfig; print(sysconfig.get_python_version())'; }
has_torch() { "$VENV/bin/python" -c 'import importlib.util as u; exit(not u.find_spec("torch"))'; }

# from_conda_forge PREFIX PACKAGE..., and from_pypi FOLDER PACKAGE...: both replace what was there.
from_conda_forge() {
  rm -rf "$1"
  micromamba create --yes --quiet --channel conda-forge --prefix "$@"
}

from_pypi() {
  rm -rf "$1"
  "$VENV/bin/pip" install --quiet --disable-pip-version-check --target "$@"
}

# need_aside PACKAGE [COMPANION...]: for benchmarks and slow checks, so that its dependencies stay out of .venv.
need_aside() {
  local folder
  folder=$CACHE/$1-python$(python_version)
  [[ -d $folder/$1 ]] && return
  say "installing $* into $folder"
  from_pypi "$folder" "$@"
}

# conda-forge's CPU build is about a third of the size of PyPI's, which brings CUDA along.
need_torch() {
  has_torch && return
  if ! has_program micromamba; then
    say "installing torch into .venv (about 5 GB; with micromamba on PATH it would be under 2)"
    "$VENV/bin/pip" install --quiet --disable-pip-version-check torch
    return
  fi
  local version prefix packages
  version=$(python_version)
  prefix=$CACHE/torch-python$version
  packages=$prefix/lib/python$version/site-packages
  if [[ ! -L $packages/torch/lib ]]; then
    say "installing conda-forge's pytorch-cpu into $prefix (under 2 GB)"
    from_conda_forge "$prefix" "python=$version" pytorch-cpu
    # torch/lib holds links to some of the prefix's libraries, and only conda's own interpreter would
    # find the others. One link to the whole folder serves any interpreter.
    rm -r "$packages/torch/lib"
    ln -s "$prefix/lib" "$packages/torch/lib"
  fi
  # That torch needs a newer libstdc++ than the system's, and a process keeps the first that it loads.
  printf '%s\n' "$packages" "import ctypes; ctypes.CDLL('$prefix/lib/libstdc++.so.6')" \
    >"$(site_packages)/torch.pth"
}

# unpack_from_debian FOLDER PACKAGE...: their files, without running their scripts.
unpack_from_debian() (
  cd "$1" || exit
  shift
  apt-get -qq download "$@" 2>/dev/null || { as_root apt-get -qq update && apt-get -qq download "$@"; }
  for package in *.deb; do dpkg-deb --extract "$package" .; done
)

# Installing Debian's prometheus would enable and start a server, so its package is only unpacked.
need_prometheus() {
  has_program prometheus && has_program promtool && return
  if ! is_debian; then
    say "prometheus and promtool are missing, so the tests that use them will be skipped"
    return
  fi
  if [[ ! -x $CACHE/prometheus ]]; then
    say "unpacking Debian's prometheus into $CACHE (no service is installed)"
    local folder
    folder=$(mktemp -d)
    unpack_from_debian "$folder" prometheus
    install -D -t "$CACHE" "$folder"/usr/bin/{promtool,prometheus}
    rm -rf "$folder"
  fi
  ln -sf "$CACHE"/{promtool,prometheus} "$VENV/bin"
}

# Debian's etcd-server would start a server too. Its programs need only the C library.
need_etcd() {
  has_program etcd && has_program etcdctl && return
  local prefix=$CACHE/etcd folder
  if [[ ! -x $prefix/bin/etcdctl ]] && is_debian; then
    say "unpacking Debian's etcd into $prefix (no service is installed)"
    folder=$(mktemp -d)
    unpack_from_debian "$folder" etcd-server etcd-client
    install -D -t "$prefix/bin" "$folder"/usr/bin/{etcd,etcdctl}
    rm -rf "$folder"
  elif [[ ! -x $prefix/bin/etcdctl ]]; then
    has_program micromamba || die "this needs etcd and etcdctl: put them on PATH, or install micromamba"
    say "installing conda-forge's etcd into $prefix"
    from_conda_forge "$prefix" etcd
  fi
  mkdir -p "$VENV/bin" # the C++ tests need no Python
  ln -sf "$prefix"/bin/{etcd,etcdctl} "$VENV/bin"
}

# Debian's redis-server would start a server too. Its program is a link to one of redis-tools.
need_redis() {
  need_aside redis hiredis
  if has_program redis-server || [[ -x $CACHE/redis/redis-server ]]; then return; fi
  is_debian || die "install your distribution's redis-server"
  say "unpacking Debian's redis-server into $CACHE/redis (no service is installed)"
  local folder
  folder=$(mktemp -d)
  unpack_from_debian "$folder" redis-server redis-tools libatomic1 libjemalloc2 liblzf1
  install -D -t "$CACHE/redis/lib" "$folder"/usr/bin/redis-server "$folder"/usr/lib/*/lib*.so.[0-9]
  rm -rf "$folder"
  printf '#!/bin/sh\nLD_LIBRARY_PATH="%s" exec "%s/redis-server" "$@"\n' "$CACHE/redis/lib" "$CACHE/redis/lib" |
    install /dev/stdin "$CACHE/redis/redis-server"
}

# need_from_conda_forge PROGRAM PACKAGE: links the program into .venv, unless the machine has it.
need_from_conda_forge() {
  has_program "$1" && return
  has_program micromamba || die "this needs $1: put it on PATH, or install micromamba, which fetches conda-forge's $2"
  local prefix=$CACHE/$2
  if [[ ! -x $prefix/bin/$1 ]]; then
    say "installing conda-forge's $2 into $prefix"
    from_conda_forge "$prefix" "$2"
  fi
  ln -sf "$prefix/bin/$1" "$VENV/bin"
}

# Whether CMake will find an nvcc. It is told of one that was installed here only if the machine has no other.
find_nvcc() {
  if has_program nvcc || [[ -n ${CUDAToolkit_ROOT:-} || -x /usr/local/cuda/bin/nvcc ]]; then return; fi
  local toolkit
  for toolkit in "$CACHE"/cuda-1[23].*/toolkit; do
    [[ -x $toolkit/bin/nvcc ]] && export CUDAToolkit_ROOT=$toolkit && return
  done
  return 1
}

# Makes PREFIX/toolkit of conda-forge's cuda-nvcc-impl. CMake wants nvcc beside the headers, and through the
# link that is there nvcc does not find its settings.
arrange_toolkit() {
  local target
  target=$(echo "$1"/targets/*-linux)
  rm "$target/bin/nvcc"
  printf '#!/bin/sh\nexec "%s" "$@"\n' "$1/bin/nvcc" | install /dev/stdin "$target/bin/nvcc"
  ln -s "$target" "$1/toolkit"
}

# Selects the toolkit for wheels and images, whatever the machine has: only the compiler and the runtime.
# What CUDA 12 builds runs with drivers from 525 on, and what CUDA 13 builds needs 580.
need_cuda_12() {
  local prefix=$CACHE/cuda-12.6
  if [[ ! -x $prefix/toolkit/bin/nvcc ]]; then
    say "installing the CUDA 12.6 compiler into $prefix (about 300 MB, under NVIDIA's licence)"
    from_conda_forge "$prefix" cuda-version=12.6 cuda-nvcc-impl
    arrange_toolkit "$prefix"
  fi
  export CUDAToolkit_ROOT=$prefix/toolkit
}

# Any toolkit. PyPI has nvcc only from CUDA 13 on.
need_nvcc() {
  find_nvcc && return
  if has_program micromamba; then
    need_cuda_12
    return
  fi
  local prefix=$CACHE/cuda-13.0
  say "installing the CUDA 13.0 compiler into $prefix (about 400 MB, under NVIDIA's licence)"
  from_pypi "$prefix" 'cuda-toolkit[nvcc,cudart,cccl,crt,nvvm]==13.0.*'
  # CMake and nvcc look for names that a wheel, which can hold no links, leaves out.
  ln -s libcudart.so.13 "$prefix/nvidia/cu13/lib/libcudart.so"
  ln -s lib "$prefix/nvidia/cu13/lib64"
  ln -s nvidia/cu13 "$prefix/toolkit"
  find_nvcc
}

need_cuobjdump() {
  has_program cuobjdump && return
  local prefix=$CACHE/cuobjdump
  if [[ ! -x $prefix/bin/cuobjdump ]]; then
    say "installing cuobjdump into $prefix"
    if has_program micromamba; then
      from_conda_forge "$prefix" cuda-cuobjdump
    else
      from_pypi "$prefix" nvidia-cuda-cuobjdump
      ln -s "$prefix"/nvidia/cu*/bin "$prefix/bin"
    fi
  fi
  ln -sf "$prefix/bin/cuobjdump" "$VENV/bin/cuobjdump"
}

# need_python_version 3.N sets $PYTHON_3_N, unless it is given, to that Python with its headers.
need_python_version() {
  local -n found=PYTHON_${1/./_}
  export "${!found}"
  [[ -z ${found:-} ]] || return 0
  local prefix=$CACHE/python$1
  found=$prefix/bin/python$1
  [[ -x $found ]] && return
  if PYTHON=python$1 has_python_headers; then
    found=$("python$1" -c 'import sys; print(sys.executable)')
    return
  fi
  has_program micromamba || die "this needs Python $1 and its headers: name one in \$${!found}, or install micromamba"
  say "installing conda-forge's Python $1 into $prefix"
  from_conda_forge "$prefix" "python=$1"
}

# need_newest_toolchain PREFIX: today's compiler, CUDA toolkit, Python and libraries of conda-forge.
need_newest_toolchain() {
  has_program micromamba || die "this needs conda-forge's packages: install micromamba"
  say "installing conda-forge's current compiler and libraries into $1"
  # Without the bound, the solver takes an old spdlog that has a copy of fmt inside.
  from_conda_forge "$1" gxx cuda-nvcc-impl cmake ninja pkg-config python capnproto cppzmq libabseil fmt \
    'spdlog>=1.16' xxhash nlohmann_json cli11 tomlplusplus prometheus-cpp cpp-httplib libzip zlib gtest gmock
  arrange_toolkit "$1"
  # conda-forge has no civetweb, so the system's serves. Links keep the system's other libraries off the search paths.
  ln -s /usr/include/civetweb.h "$1/include"
  ln -s /usr/lib/*/libcivetweb.so* "$1/lib"
}
