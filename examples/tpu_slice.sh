#!/usr/bin/env bash
# One job on a TPU slice. Every worker runs this same script, with its own copy of the data:
#
#   gcloud compute tpus tpu-vm ssh NAME --worker=all \
#     --command 'bash lead_jax/examples/tpu_slice.sh MODEL questions.jsonl runs/auto'
#
# The mesh suits 16 chips and a 7B model: 8 replicas of 2 chips. Worker I writes OUT/host-I, and
# `lead-jax score OUT` reads them all once they are in one folder. To try it with no TPU:
#
#   JAX_NUM_CPU_DEVICES=4 MESH=data=2,model=2 JOIN= bash examples/tpu_slice.sh MODEL DATA OUT
set -euo pipefail
model=$1 data=$2 out=$3
shift 3
read -ra join <<< "${JOIN---coordinator auto}"
exec python -m lead_jax run "$data" --model "$model" --out "$out" \
  --mesh "${MESH:-data=8,model=2}" "${join[@]}" "$@"
