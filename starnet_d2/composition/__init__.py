"""Classifiers for (attribute, object) pairs that were never seen (Misra et al., CVPR 2017)."""
