"""Training trials once, and keeping their records.

From a notebook's `get`, which is a `Runner`, the way to the step is `Schedule.run`,
`Workers.submit`, the worker's `_work`, `train` and `Trainer.advance`.
"""
