"""`tpuguard fleet`: whether every TPU node is protected, and what jobs did with their chips.

survey.py asks the cluster, protection.py judges each node, cost.py asks Prometheus, and report.py and text.py
put the two together.
"""
