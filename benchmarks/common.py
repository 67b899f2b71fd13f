"""Argument parsing and trial handling that several benchmarks use."""

import argparse
from collections import defaultdict
from pathlib import Path

import numpy as np

from timbre.corpus import read_corpus
from timbre.evaluation import TrialList, read_trial_list


def create_parser(description: str | None) -> argparse.ArgumentParser:
    return argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)


def read_condition(directory: Path) -> TrialList:
    """A condition is a directory with a list.tsv (speaker, session, gender, role) and a trials.tsv."""
    return read_trial_list(directory / "trials.tsv", read_corpus(directory / "list.tsv"))


def group_probes_by_session(trial_list: TrialList) -> dict[tuple[str, str], list[int]]:
    """Return the probes' entry indices, by speaker id and session id."""
    probe_indices = defaultdict(list)
    for index in np.unique(trial_list.probe_indices).tolist():
        entry = trial_list.entries[index]
        probe_indices[entry.speaker_id, entry.session_id].append(index)
    return probe_indices
