# Sourced by each example's script, whose arguments are TCC_BUILD_FOLDER and OUTPUT_FOLDER.
set -eu
if [ $# -lt 2 ]; then
  echo "usage: $0 TCC_BUILD_FOLDER OUTPUT_FOLDER" >&2
  exit 2
fi
here=$(realpath "$(dirname "$0")")
common=$(realpath "$here/../common")
include=$(realpath "$here/../../../include")
tcc=$(realpath "$1")
mkdir -p "$2"
cd "$2"
shift 2

# Code for the CPU goes beside that for GPUs, unless the flags choose the devices or need GPUs.
arch=--arch=sm_80,sm_90,cpu
for flag; do
  case $flag in
    --arch=*) arch=$flag && break ;;
    --data-parallel* | --shard-optimizer | --float8* | --tuning*) arch= ;;
  esac
done

show() {
  echo "+ $*" >&2
  "$@"
}

# link_program NAME FILE...
link_program() {
  # The run path lets the program find the simulator on a machine without a GPU.
  show "${CC:-cc}" -std=c99 -O2 -Wall -Wextra -I. -I"$common" -I"$include" -o "$@" \
    "$common/example.c" "$tcc/lib/libtcc_runtime.a" -lstdc++ -lm -Wl,-rpath,"$tcc/lib"
}
