"""Makes a server speculate, and reads how its guesses fared."""

from support.serving import PATIENCE

FORCED = ["--spec-fixed", "--spec-max", 5, "--spec-deadline-ms", 1000 * PATIENCE]
LETTERS = {str(token): 100 for token in range(ord("a"), ord("z") + 1)}


def counts(reply):
    details = reply["usage"]["completion_tokens_details"]
    return details["accepted_prediction_tokens"], details["rejected_prediction_tokens"]
