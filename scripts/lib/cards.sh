# Finds the CUDA architectures that this machine can run, for scripts/demo, .ci/run and pip.
# shellcheck shell=bash

# Prints them as CUDA_ARCHS takes them, or nothing without a card or a compiler. A card that is newer than the compiler
# gets the newest that it knows, and runs that from PTX. One that is older than Turing is left out.
archs_of_cards() {
    local nvcc known card
    nvcc=${NVCC:-$(PATH=$PATH:/usr/local/cuda/bin command -v nvcc)} || return 0
    known=$("$nvcc" --list-gpu-code 2>/dev/null | sed -nE 's/^sm_([0-9]+)$/\1/p' | sort -n) || return 0
    for card in $(nvidia-smi --query-gpu=compute_cap --format=csv,noheader 2>/dev/null | grep -xE '[0-9]+\.[0-9]'); do
        awk -v card="${card/./}" '$1 >= 75 && $1 <= card + 0' <<<"$known" | tail -n 1
    done | sort -nu | xargs
}
