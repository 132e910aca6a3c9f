#!/bin/sh
# Carry kernels to a machine that can't reach the Hub. Run each step in the project's folder.
#
#   inside:   kernel-lock target                   # prints TARGET
#   outside:  air-gap.sh pack /media/usb/kernels TARGET
#   inside:   air-gap.sh unpack /media/usb/kernels
#   inside:   HF_HUB_OFFLINE=1 kernel-lock run -- python train.py
#
# Every file is checked against the lock, so send the lock with your code, not with the bundle.
set -eu

case "${1:-} $#" in
"pack 3")
    kernel-lock bundle "$2" --target "$3"
    ;;
"unpack 2")
    kernel-lock sync --from "$2" --strict
    kernel-lock doctor
    ;;
*)
    echo "usage: $0 pack FOLDER TARGET | unpack FOLDER" >&2
    exit 2
    ;;
esac
