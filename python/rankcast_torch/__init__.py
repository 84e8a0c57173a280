"""The worker behind `rankcast calibrate --runtime torch` and `rankcast validate --runtime torch`.

It runs in the Python that the user trains with, and imports nothing of the `rankcast` package. One process imports the
libraries and never touches a GPU; it forks fresh ranks for each piece of work, and outlives their crashes.
"""
