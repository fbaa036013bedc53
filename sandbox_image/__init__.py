"""The sandbox image and the executor that runs inside it."""
