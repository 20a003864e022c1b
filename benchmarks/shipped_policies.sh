#!/usr/bin/env bash
# Calibrates the shipped policies anew, on flickr8k's val split. Run it from the repository's root.
set -euo pipefail
mkdir -p build
python -m benchmarks.flickr build/val.jsonl
python -m benchmarks.flickr build/val500.jsonl --photos 500  # L/14 is slow on a CPU.

# Not measured, for want of data: these scripts are as far from OpenAI's English training text as Chinese and Arabic.
assumed=ja,ko,he,fa,ur,hi,bn,ta,th

# A shipped policy has no bank, so each run keeps the shipped bands, and its topics with their embeddings are deleted.
sift() {
  pairsift run "$2" --model "$1" --policy "$1" --no-recaption --out "build/val-$1"
  rm -r "build/val-$1/.pairsift/kafka"
}
sift siglip2-b16 build/val.jsonl
sift clip-b32 build/val.jsonl
sift clip-b32-int8 build/val.jsonl
sift clip-l14 build/val500.jsonl
pairsift calibrate build/val-siglip2-b16 --out schemas/policies/siglip2-b16.toml
pairsift calibrate build/val-clip-b32 --unreadable "$assumed" --out schemas/policies/clip-b32.toml
pairsift calibrate build/val-clip-b32-int8 --unreadable "$assumed" --out schemas/policies/clip-b32-int8.toml
pairsift calibrate build/val-clip-l14 --unreadable "$assumed" --out schemas/policies/clip-l14.toml
