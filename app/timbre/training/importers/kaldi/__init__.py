"""Conversion of the models of Kaldi's sre10 and voxceleb v1 recipes."""
