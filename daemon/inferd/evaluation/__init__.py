"""Scoring a model on labelled files, and teaching a head from them. This runs on the operator's machine only."""

METRIC_NAMES = {"top1": "top-1", "map50": "mAP50", "auc": "AUC", "exact": "exact match", "mae": "mean absolute error"}
