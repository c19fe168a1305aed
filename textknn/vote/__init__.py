"""From neighbours to answers: ballots, totals, confidence and explanations."""
