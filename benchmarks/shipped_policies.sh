#!/usr/bin/env bash
# Calibrates the shipped policies anew, on flickr8k's val split. Run it from the repository's root.
set -euo pipefail
mkdir -p build
python -m benchmarks.flickr build/val.jsonl
python -m benchmarks.flickr build/val500.jsonl --photos 500  # L/14 is slow on a CPU.

# Not measured, for want of data: these scripts are as far from OpenAI's English training text as Chinese and Arabic.
assumed=ja,ko,he,fa,ur,hi,bn,ta,th

pairsift run build/val.jsonl --model siglip2-b16 --no-recaption --out build/val-siglip2-b16
pairsift run build/val.jsonl --model clip-b32 --no-recaption --out build/val-clip-b32
pairsift run build/val.jsonl --model clip-b32-int8 --no-recaption --out build/val-clip-b32-int8
pairsift run build/val500.jsonl --model clip-l14 --no-recaption --out build/val-clip-l14
pairsift calibrate build/val-siglip2-b16 --out schemas/policies/siglip2-b16.toml
pairsift calibrate build/val-clip-b32 --unreadable "$assumed" --out schemas/policies/clip-b32.toml
pairsift calibrate build/val-clip-b32-int8 --unreadable "$assumed" --out schemas/policies/clip-b32-int8.toml
pairsift calibrate build/val-clip-l14 --unreadable "$assumed" --out schemas/policies/clip-l14.toml
