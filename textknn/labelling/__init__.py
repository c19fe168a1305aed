"""From unlabelled texts to an index: what to label next, what is new, and what marks a label."""

from textknn.labelling.discovery import discover
from textknn.labelling.picking import pick
from textknn.labelling.session import Session
from textknn.labelling.tables import learn_pool_labels
from textknn.labelling.terms import keywords

__all__ = ["Session", "discover", "keywords", "learn_pool_labels", "pick"]
