#!/bin/bash
# Trains a model with Kaldi's programs, then writes Kaldi's i-vectors and PLDA scores for a test set.
#
# usage: train.sh voxceleb|sre10 TRAIN_DATA TEST_DATA GAUSSIAN_COUNT RANK, in a directory with mfcc.conf and vad.conf.
# TRAIN_DATA has wav.scp, spk2utt and utt2spk. TEST_DATA has wav.scp, spk2utt (the enrollments) and trials.
#
# voxceleb writes binary files, a diagonal UBM and LDA. sre10 writes text files, a full-covariance UBM and no LDA.
# conda-forge's build has no fgmm-* programs, so that UBM has diagonal values, and gmm-global-gselect-to-post
# stands for fgmm-global-gselect-to-post.
set -euo pipefail
recipe=$1 train=$2 test=$3 gaussian_count=$4 rank=$5
work=$(mktemp -d)
trap 'rm -r "$work"' EXIT
binary=--binary=$([ "$recipe" = voxceleb ] && echo true || echo false)
echo --delta-window=3 --delta-order=2 > delta_opts

compute_features() {
  compute-mfcc-feats --config=mfcc.conf "scp:$1/wav.scp" "ark:$work/mfcc"
  compute-vad --config=vad.conf "ark:$work/mfcc" "ark:$work/vad"
  add-deltas $(cat delta_opts) "ark:$work/mfcc" ark:- |
    apply-cmvn-sliding --norm-vars=false --center=true --cmn-window=300 ark:- ark:- |
    select-voiced-frames ark:- "ark:$work/vad" "ark:$work/feats"
}

compute_posteriors() {
  if [ "$recipe" = voxceleb ]; then
    gmm-global-get-post --n=20 --min-post=0.025 final.dubm "ark:$work/feats" "ark:$work/post"
  else
    # Sort the indices: gmm-global-gselect-to-post, unlike the fgmm program, takes them for a contiguous range
    # whenever the first and the last are 19 apart.
    gmm-gselect --n=20 final.dubm "ark:$work/feats" ark,t:- |
      perl -pe 's/(?<= )(\d+ )+(?=;)/join(" ", sort { $a <=> $b } split(" ", $&)) . " "/ge' |
      gmm-global-gselect-to-post --min-post=0.025 final.dubm "ark:$work/feats" ark:- "ark:$work/post"
  fi
}

normalize() { ivector-normalize-length ark:- ark:-; }
center() { ivector-subtract-global-mean mean.vec ark:- ark:-; }
project() { center | ivector-transform transform.mat ark:- ark:- | normalize; }
average() { cat > "$work/vectors"; ivector-mean "ark:$test/spk2utt" "ark:$work/vectors" ark:- "ark:$work/counts"; }

compute_features "$train"
gmm-global-init-from-feats "$binary" --num-threads=1 --num-frames=50000 --num-iters=8 \
  --num-gauss="$gaussian_count" "ark:$work/feats" final.dubm
gmm-global-to-fgmm "$binary" final.dubm "$work/ubm"
compute_posteriors
ivector-extractor-init --ivector-dim="$rank" --use-weights=false "$work/ubm" final.ie
for _ in 1 2 3; do
  ivector-extractor-acc-stats --num-threads=1 final.ie "ark:$work/feats" "ark:$work/post" "$work/acc"
  ivector-extractor-est "$binary" --num-threads=1 final.ie "$work/acc" final.ie
done
ivector-extract final.ie "ark:$work/feats" "ark:$work/post" "ark:$work/train"

compute_features "$test"
compute_posteriors
ivector-extract final.ie "ark:$work/feats" "ark:$work/post" ark,t:ivectors.txt

if [ "$recipe" = voxceleb ]; then
  ivector-mean "ark:$work/train" mean.vec
  center < "$work/train" | ivector-compute-lda --dim=$((rank * 3 / 4)) ark:- "ark:$train/utt2spk" transform.mat
  project < "$work/train" | ivector-compute-plda "ark:$train/spk2utt" ark:- plda
  average < ivectors.txt | project > "$work/enrollments"
  project < ivectors.txt > "$work/probes"
else
  cp "$work/ubm" final.ubm
  normalize < "$work/train" | ivector-mean "$binary" ark:- mean.vec
  normalize < "$work/train" | ivector-compute-plda "$binary" "ark:$train/spk2utt" ark:- plda
  normalize < ivectors.txt | average | normalize | center | normalize > "$work/enrollments"
  normalize < ivectors.txt | center | normalize > "$work/probes"
fi
ivector-plda-scoring "--num-utts=ark:$work/counts" plda "ark:$work/enrollments" "ark:$work/probes" "$test/trials" scores.txt
