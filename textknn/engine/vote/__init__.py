"""From neighbours to answers: vote weights, tallies, confidence and explanations."""
