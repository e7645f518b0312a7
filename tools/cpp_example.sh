#!/usr/bin/env bash
# Installs a build of the library in a temporary prefix, builds examples/cpp against that, and
# trains the Fashion-MNIST example. FASHION_MNIST may name a folder with the four .gz files.
set -euo pipefail
build=$(realpath "$1")
examples=$(realpath "$(dirname "$0")/../examples/cpp")
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

data=${FASHION_MNIST:-/usr/share/datasets/fashion-mnist}
if [[ ! -d $data && -z ${FASHION_MNIST:-} ]]; then
  # With lists of its own, apt needs no root.
  mkdir -p "$scratch/lists/partial"
  apt=(apt-get -qq -o "Dir::State::Lists=$scratch/lists" -o "Dir::Cache=$scratch")
  if (cd "$scratch" && "${apt[@]}" update && "${apt[@]}" download dataset-fashion-mnist); then
    dpkg -x "$scratch"/*.deb "$scratch"
    data=$scratch$data
  fi
fi
if [[ ! -d $data ]]; then
  echo "Install Debian's dataset-fashion-mnist, or set FASHION_MNIST to its folder." >&2
  exit 1
fi

cmake --install "$build" --prefix "$scratch/prefix" >/dev/null
cmake -G Ninja -S "$examples" -B "$scratch/build" -DCMAKE_PREFIX_PATH="$scratch/prefix" >/dev/null
cmake --build "$scratch/build"
cd "$data"
"$scratch/build/fashion_mnist"
