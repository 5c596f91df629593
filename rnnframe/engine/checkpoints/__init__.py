"""What training stores: weights, scores and the state to resume from."""
