"""Trains small WordPiece and Unigram tokenizers."""

import json
from functools import cache

from tokenizers import Regex, Tokenizer, models, processors, trainers
from tokenizers import normalizers as norm
from tokenizers import pre_tokenizers as pre

from support.text.tokenizing import (
    training_text,
)

SPECIAL = ["<unk>", "<s>", "</s>"]
FRAME = [("<s>", 1), ("</s>", 2)]


def styles():
    """By name: the model, the normalizer, the pre-tokenizer and the post-processor."""
    by_word = pre.Sequence([pre.WhitespaceSplit(), pre.Metaspace()])
    typed = processors.TemplateProcessing("<s> $A </s>", "<s> $A </s> $B:1 </s>:1", FRAME)
    untyped = processors.TemplateProcessing("$A </s>", "$A </s> $B </s>", FRAME)
    plain = norm.Sequence([norm.NFD(), norm.Lowercase(), norm.StripAccents(), norm.Strip()])
    squeeze = norm.Sequence([norm.Strip(False, True), norm.Replace(Regex(" {2,}"), "▁")])
    bert = processors.BertProcessing(FRAME[1], FRAME[0])
    roberta = processors.RobertaProcessing(FRAME[1], FRAME[0])
    return {
        "uncased": ("WordPiece", norm.BertNormalizer(), pre.BertPreTokenizer(), typed),
        "cased": ("WordPiece", norm.BertNormalizer(lowercase=False), pre.BertPreTokenizer(), bert),
        "plain": ("WordPiece", plain, pre.WhitespaceSplit(), typed),
        "by_word": ("Unigram", None, by_word, roberta),
        "squeezed": ("Unigram", squeeze, pre.Metaspace(), untyped),
    }


@cache
def trained(style):
    kind, normalizer, pre_tokenizer, post_processor = styles()[style]
    options = {"special_tokens": SPECIAL, "show_progress": False}
    if kind == "WordPiece":
        result = Tokenizer(models.WordPiece(unk_token="<unk>"))
        trainer = trainers.WordPieceTrainer(vocab_size=1500, limit_alphabet=400, **options)
    else:
        result = Tokenizer(models.Unigram())
        trainer = trainers.UnigramTrainer(vocab_size=3000, unk_token="<unk>", **options)
    if normalizer:
        result.normalizer = normalizer
    result.pre_tokenizer = pre_tokenizer
    result.post_processor = post_processor
    result.train_from_iterator(training_text(), trainer)
    if kind == "WordPiece":
        return result
    # Whole scores add up exactly, so ties are many and do not hang on a parser's last bit.
    description = json.loads(result.to_str())
    for entry in description["model"]["vocab"]:
        entry[1] = float(round(entry[1]))
    return Tokenizer.from_str(json.dumps(description))


def wordpiece_keys(reference):
    tokens = [reference.id_to_token(i) for i in range(reference.get_vocab_size())]
    return {
        "model": "bert",
        "tokens": SPECIAL + [t[2:] if t.startswith("##") else "▁" + t for t in tokens[3:]],
        "token_type": [3 if token in SPECIAL else 1 for token in tokens],
        "unknown_token_id": 0,
        "bos_token_id": 1,
        "seperator_token_id": 2,
    }
