"""The numbers behind a comparison's figures, small enough to keep in results.json.

They come from running the Pyro program. The column kinds determine which plots are made, never the model's name.
"""
