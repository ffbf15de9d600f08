#!/bin/bash
# Builds the locked environments in FOLDER, which the compute nodes must see. Run it on a login node.
#
#   build-envs.sh FOLDER [base] [vllm] [comet] [cpu] [ablate]    (by default the first three)
#
# base is for the login node and the CPU stages. It has no torch, and a far quicker tokenizer.
set -euo pipefail
[[ $# -ge 1 ]] || { sed -n '2,6s/^# \?//p' "$0" && exit 2; }
mkdir -p "$1"
folder=$(cd "$1" && pwd)
names=("${@:2}")
[[ ${#names[@]} -gt 0 ]] || names=(base vllm comet)
cd "$(dirname "$0")/.."

if ! command -v uv >/dev/null; then
  make .uv/bin/uv
  export PATH=$PATH:$PWD/.uv/bin  # vLLM's download of its kernels needs it too
fi

for name in "${names[@]}"; do
  [[ $name == base ]] && choice=(--group base) || choice=(--extra "$name")
  # Copies, since a link into uv's cache may not resolve on a node.
  UV_PROJECT_ENVIRONMENT=$folder/$name uv sync --locked --no-dev --no-editable --compile-bytecode \
    --link-mode copy --reinstall-package kletter-hpc "${choice[@]}"
  if [[ $name == vllm ]] && ! "$folder/vllm/bin/vllm" download-kernels; then
    echo "vLLM's kernels could not be downloaded; run this script again online" >&2
  fi
done

echo "Built in $folder: ${names[*]}. Submit with $folder/base/bin/kletter, and name the others in the config:"
printf '\n[slurm.translate]\npython = "%s/vllm/bin/python"\n' "$folder"
printf '\n[quality]\npython = "%s/comet/bin/python"\n' "$folder"
