"""llama.cpp's samplers as they are defined, by sorting and searching. A step takes the ids that are
left and their logits, and returns the same."""

import numpy as np

ORDER = ["penalties", "dry", "top_n_sigma", "top_k", "typ_p", "top_p", "min_p", "xtc"]
ORDER += ["temperature"]


def softmax(logits):
    weights = np.exp(logits - logits.max())
    return weights / weights.sum()


def entropy(chances):
    return -sum(chance * np.log(chance) for chance in chances if chance > 0)


def repeat_penalties(tokens, spellings, settings):
    last_n, allowed = settings["dry_penalty_last_n"], settings["dry_allowed_length"]
    window = tokens if last_n < 0 else tokens[max(0, len(tokens) - last_n) :]
    breakers = [text.encode() for text in settings["dry_sequence_breakers"]]

    def holds(token):
        return any(breaker in spellings[token] for breaker in breakers)

    def breaks(count):
        text = b"".join(spellings[token] for token in window[:count])
        return holds(window[count - 1]) or text.endswith(tuple(breakers))

    free = len(window) - max((n for n in range(1, len(window) + 1) if breaks(n)), default=0)
    penalties: dict[int, float] = {}
    for at in range(1, len(window)):
        length = max(
            n for n in range(min(at, free) + 1) if window[at - n : at] == window[len(window) - n :]
        )
        if length >= allowed and not holds(window[at]):
            penalty = settings["dry_multiplier"] * settings["dry_base"] ** (length - allowed)
            penalties[window[at]] = max(penalty, penalties.get(window[at], 0))
    return penalties


def temperature_for(chances, settings):
    middle, reach = settings["temperature"], settings["dynatemp_range"]
    if reach == 0 or len(chances) == 1:
        return middle
    lowest, evenness = max(0, middle - reach), entropy(chances) / np.log(len(chances))
    return lowest + (middle + reach - lowest) * evenness ** settings["dynatemp_exponent"]


def kept_by(step, logits, settings):
    """Places in `logits`, which are sorted from the highest."""
    chances, least = softmax(logits), settings["min_keep"]
    places = np.arange(len(logits))
    if step == "top_k" and settings["top_k"] > 0:
        return places[: settings["top_k"]]
    if step == "top_p" and settings["top_p"] < 1:
        return places[: max(least, 1 + np.sum(np.cumsum(chances) < settings["top_p"]))]
    if step == "min_p":
        return places[: max(least, np.sum(chances >= settings["min_p"] * chances[0]))]
    if step == "typ_p" and settings["typical_p"] < 1:
        with np.errstate(divide="ignore"):
            order = np.argsort(np.abs(-np.log(chances) - entropy(chances)), kind="stable")
        return order[: max(least, 1 + np.sum(np.cumsum(chances[order]) <= settings["typical_p"]))]
    if step == "xtc" and settings["xtc_probability"] == 1:
        dropped = max(0, np.sum(chances >= settings["xtc_threshold"]) - 1)
        return places[dropped:] if len(logits) - dropped >= least else places
    return places


def distribution(logits, steps, settings, penalties):
    """The chance of each token that can be drawn. `penalties` are DRY's."""
    ids = np.arange(len(logits))
    for step in steps:
        order = np.argsort(-logits, kind="stable")
        ids, logits = ids[order], logits[order]
        if step == "dry":
            logits = logits - [penalties.get(token, 0) for token in ids]
        elif step == "temperature":
            logits = logits / max(temperature_for(softmax(logits), settings), 1e-30)
        elif step == "top_n_sigma" and settings[step] > 0:
            least = logits[0] - settings[step] * logits[np.isfinite(logits)].std()
            logits = np.where(logits < least, -np.inf, logits)
        else:
            kept = kept_by(step, logits, settings)
            ids, logits = ids[kept], logits[kept]
    return dict(zip(ids.tolist(), softmax(logits), strict=True))
