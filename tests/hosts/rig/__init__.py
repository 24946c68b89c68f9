"""Real hosts in a scratch repository, with the test playing the model."""
