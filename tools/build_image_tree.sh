#!/usr/bin/env bash
# build_image_tree.sh ON|OFF PREFIX, for docker/Dockerfile: installs psd and psctl, with or without CUDA, and
# lists the Debian packages that they need in PREFIX/packages.txt.
set -euo pipefail
cuda=$1 prefix=$2
source tools/install.sh

[[ $cuda == OFF ]] || need_cuda_12
cmake -G Ninja -S . -B build/image "-DTENSORHOLD_CUDA=$cuda" -DCMAKE_INSTALL_LIBDIR=lib
cmake --build build/image --parallel "$(nproc)"
cmake --install build/image --prefix "$prefix" --strip

objdump --private-headers "$prefix"/bin/* "$prefix"/lib/*.so |
  awk '$1 == "NEEDED" && $2 !~ /^libtensorhold/ { print "*-linux-gnu/" $2 }' | sort -u |
  xargs dpkg-query --search | cut -d: -f1 | sort -u >"$prefix/packages.txt"
