"""The HFC paper: start with network.py. These names need no torch, so planning is quick."""

MERGES = ("equal", "random", "ones")  # how HFC weights its branches
CHANGES = ("stochastic_branch", "linear_heads", "position_capsules", "deepest_branch", "plain_cnn")
