"""The core's trainer. Read recipe.py, task.py, step.py and trainer.py, in that order."""
