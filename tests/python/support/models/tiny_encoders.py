"""Writes tiny seeded embedders, rerankers and T5s, as folders and as GGUF.

The weights come from tiny_models' hash. tests/golden/make_encoders.py records what
sentence-transformers and transformers make of them.
"""

import json
import math
import string
from pathlib import Path

import gguf
import numpy as np
from safetensors.numpy import load_file, save_file
from tokenizers import Regex, Tokenizer, models, normalizers, pre_tokenizers, processors

from support.models import encoder_layouts as layouts
from support.models import tiny_models
from support.models.tiny_models import hashed, random_tensor, write_json

WORDS = "the sea kelp grows in cold water and a boat leaves at dawn with nets".split()
LETTERS = string.ascii_lowercase + ".,"
VOCABULARY_SIZE = 96


def prose(count, seed=0):
    """Each word is one token in both tiny vocabularies."""
    return " ".join(WORDS[n] for n in hashed("prose", seed, count) % np.uint64(len(WORDS)))


# Both sides of a page, of a segment of attention, and of the usual step.
TEXTS = ["kelp", "Crème brûlée", "", prose(31), prose(300), prose(1500)]
QUERY = "where does kelp grow"
PROMPTS = ["kelp", prose(31), prose(300)]

BERT = {
    "model_type": "bert",
    "architectures": ["BertModel"],
    "vocab_size": VOCABULARY_SIZE,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "max_position_embeddings": 2048,
    "type_vocab_size": 2,
    "layer_norm_eps": 1e-5,
}
ROBERTA = BERT | {
    "model_type": "xlm-roberta",
    "architectures": ["XLMRobertaModel"],
    "max_position_embeddings": 2050,
    "type_vocab_size": 1,
    "pad_token_id": 1,
}
ONE_LABEL = {"id2label": {"0": "LABEL_0"}, "label2id": {"LABEL_0": 0}}
T5 = {
    "model_type": "t5",
    "architectures": ["T5ForConditionalGeneration"],
    "vocab_size": VOCABULARY_SIZE,
    "d_model": 64,
    "d_kv": 24,
    "d_ff": 96,
    "num_heads": 3,
    "num_layers": 2,
    "decoder_start_token_id": 1,
    "pad_token_id": 1,
    "eos_token_id": 2,
}
# By name: the config, and sentence-transformers' modules after the first.
EMBEDDERS = {
    "bert": (BERT, ["mean", "Normalize"]),
    "bert-dense": (BERT | {"hidden_act": "gelu_new"}, ["cls", "Tanh", "Identity"]),
    "bert-odd": (BERT | {"hidden_size": 60, "num_attention_heads": 3}, ["max", "Normalize"]),
    "xlm-roberta": (ROBERTA, ["cls", "Normalize"]),
    "qwen3": (tiny_models.make_config("qwen3"), ["lasttoken", "Normalize"]),
    "qwen2-mean": (tiny_models.make_config("qwen2"), ["mean", "Tanh", "Normalize"]),
    "mpnet": (layouts.MPNET, ["mean", "Normalize"]),
    "nomic-bert": (layouts.NOMIC_PUBLISHED | layouts.NOMIC_ADDED, ["mean", "Normalize"]),
    "modernbert": (layouts.MODERNBERT | {"hidden_activation": "silu"}, ["cls", "Normalize"]),
    "embeddinggemma": (layouts.GEMMA, ["mean", "Identity", "Identity", "Normalize"]),
}
RERANKERS = {
    "bert-rank": BERT | ONE_LABEL | {"architectures": ["BertForSequenceClassification"]},
    "xlm-roberta-rank": ROBERTA
    | ONE_LABEL
    | {"architectures": ["XLMRobertaForSequenceClassification"]},
    "distilbert-rank": layouts.DISTILBERT
    | ONE_LABEL
    | {"architectures": ["DistilBertForSequenceClassification"]},
    "modernbert-rank": layouts.MODERNBERT
    | layouts.MODERNBERT_BIASES
    | ONE_LABEL
    | {"architectures": ["ModernBertForSequenceClassification"], "classifier_bias": True}
    | {"classifier_pooling": "mean", "classifier_activation": "silu"},
    "qwen3-rank": tiny_models.make_config("qwen3", vocab_size=384, bos_token_id=0, eos_token_id=2),
}
INSTRUCTION = "the boat leaves at dawn."
# Qwen3-Reranker's question, with the roles that sentence-transformers gives its parts.
RERANK_TEMPLATE = (
    "{% macro said(role) %}"
    "{{ messages | selectattr('role', 'eq', role) | map(attribute='content') | join }}"
    "{% endmacro %}"
    "<|im_start|>system\nJudge whether the Document meets the requirements based on the Query and "
    'the Instruct provided. Note that the answer can only be "yes" or "no".<|im_end|>\n'
    "<|im_start|>user\n<Instruct>: {{ said('system') or "
    "'Given a web search query, retrieve relevant passages that answer the query' }}\n"
    "<Query>: {{ said('query') }}\n<Document>: {{ said('document') }}<|im_end|>\n"
    "<|im_start|>assistant\n<think>\n\n</think>\n\n\n"
)
T5S = {
    "t5": T5 | {"relative_attention_num_buckets": 8, "relative_attention_max_distance": 20},
    "flan-t5": T5
    | {"feed_forward_proj": "gated-gelu", "tie_word_embeddings": False, "num_decoder_layers": 3},
}

# ---- Tokenizers. All start with the same four tokens. ----

SPECIAL = ["<s>", "<pad>", "</s>", "<unk>"]
FRAME = [("<s>", 0), ("</s>", 2)]
PIECES = [*WORDS, *(c for c in LETTERS if c not in WORDS), *(f"##{c}" for c in LETTERS)]
UNIGRAMS = [*((f"▁{word}", -3.0) for word in WORDS), *((c, -4.0) for c in "▁" + LETTERS)]


def make_tokenizer(model_type):
    if model_type in ("bert", "nomic_bert", "distilbert", "mpnet"):
        vocabulary = {token: i for i, token in enumerate(SPECIAL + PIECES)}
        result = Tokenizer(models.WordPiece(vocabulary, unk_token="<unk>"))
        result.normalizer = normalizers.BertNormalizer()
        result.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
        result.post_processor = processors.BertProcessing(FRAME[1], FRAME[0])
    else:
        result = Tokenizer(models.Unigram([(token, 0.0) for token in SPECIAL] + UNIGRAMS, 3))
        result.pre_tokenizer = pre_tokenizers.Metaspace()
        result.post_processor = (
            processors.TemplateProcessing("$A </s>", None, FRAME)
            if model_type == "t5"
            else processors.RobertaProcessing(FRAME[1], FRAME[0])
        )
    result.add_special_tokens(SPECIAL)
    return result


def merging_tokenizer(is_framed):
    """It splits as Qwen's does, so a mark joins the line end after it."""
    pieces = [*SPECIAL, *tiny_models.byte_alphabet()]
    merges = []
    for word in [*(f"Ġ{word}" for word in WORDS), "yes", "no", "?Ċ", ".Ċ"]:
        for end in range(2, len(word) + 1):
            if word[:end] not in pieces:
                pieces.append(word[:end])
                merges.append((word[: end - 1], word[end - 1]))
    result = Tokenizer(models.BPE({piece: i for i, piece in enumerate(pieces)}, merges))
    words = r"[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
    result.pre_tokenizer = pre_tokenizers.Sequence(
        [
            pre_tokenizers.Split(Regex(words), "isolated"),
            pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
        ]
    )
    if is_framed:
        pair = "<s> $A </s> $B </s>"
        result.post_processor = processors.TemplateProcessing("<s> $A </s>", pair, FRAME)
    result.add_special_tokens(SPECIAL + tiny_models.CONTROL[1:])
    result.add_tokens(tiny_models.ADDED)
    return result


def decoder_tokenizer():
    """It ends each text with the token whose state is the embedding."""
    result = Tokenizer.from_str(json.dumps(tiny_models.tokenizer_json()))
    end = ("<|endoftext|>", tiny_models.END_OF_TEXT)
    result.post_processor = processors.TemplateProcessing(f"$A {end[0]}", None, [end])
    return result


# ---- Weights, by their names in transformers ----


class Weights(dict):
    def norm(self, name, count, bias=True):
        gains = 64 + hashed(name, 0, count) % np.uint64(128)
        self[f"{name}.weight"] = gains.astype(np.float32) / np.float32(128)
        if bias:
            self[f"{name}.bias"] = random_tensor(f"{name}.bias", 0, (count,), 0.2)

    def linear(self, name, rows, columns, bias=True, gain=1.0):
        self[f"{name}.weight"] = random_tensor(name, 0, (rows, columns), gain / math.sqrt(columns))
        if bias:
            self[f"{name}.bias"] = random_tensor(f"{name}.bias", 0, (rows,), 0.2)


def bert_weights(config):
    weights = Weights()
    width, hidden = config["hidden_size"], config["intermediate_size"]
    ranks = "id2label" in config
    is_bert = config["model_type"] == "bert"
    body = "" if not ranks else "bert." if is_bert else "roberta."
    tables = {"word": "vocab_size", "position": "max_position_embeddings"}
    for name, key in (tables | {"token_type": "type_vocab_size"}).items():
        weights.linear(f"{body}embeddings.{name}_embeddings", config[key], width, False, 4)
    weights.norm(f"{body}embeddings.LayerNorm", width)
    for index in range(config["num_hidden_layers"]):
        layer = f"{body}encoder.layer.{index}"
        for name, gain in {"query": 3, "key": 1, "value": 1}.items():
            weights.linear(f"{layer}.attention.self.{name}", width, width, gain=gain)
        weights.linear(f"{layer}.attention.output.dense", width, width)
        weights.norm(f"{layer}.attention.output.LayerNorm", width)
        weights.linear(f"{layer}.intermediate.dense", hidden, width)
        weights.linear(f"{layer}.output.dense", width, hidden)
        weights.norm(f"{layer}.output.LayerNorm", width)
    weights.linear(
        "classifier.dense" if ranks and not is_bert else f"{body}pooler.dense", width, width
    )
    if ranks:
        weights.linear("classifier" if is_bert else "classifier.out_proj", 1, width, gain=2)
    weights[f"{body}embeddings.position_ids"] = np.arange(config["max_position_embeddings"])[None]
    return weights


def t5_weights(config):
    weights = Weights()
    width, hidden = config["d_model"], config["d_ff"]
    heads = config["num_heads"]
    inner = heads * config["d_kv"]
    gated = "feed_forward_proj" in config
    weights.linear("shared", config["vocab_size"], width, False, 8 if gated else 16)
    for stack, key in {"encoder": "num_layers", "decoder": "num_decoder_layers"}.items():
        parts = ["SelfAttention", "EncDecAttention"][: 1 + (stack == "decoder")]
        for index in range(config.get(key, config["num_layers"])):
            layer = f"{stack}.block.{index}.layer"
            for number, part in enumerate(parts):
                weights.norm(f"{layer}.{number}.layer_norm", width, False)
                for name, gain in {"q": 0.4, "k": 1, "v": 1}.items():
                    weights.linear(f"{layer}.{number}.{part}.{name}", inner, width, False, gain)
                weights.linear(f"{layer}.{number}.{part}.o", width, inner, False, 4)
            dense = f"{layer}.{len(parts)}.DenseReluDense"
            weights.norm(f"{layer}.{len(parts)}.layer_norm", width, False)
            for name in ["wi_0", "wi_1"] if gated else ["wi"]:
                weights.linear(f"{dense}.{name}", hidden, width, False)
            weights.linear(f"{dense}.wo", width, hidden, False, 4)
        buckets = config.get("relative_attention_num_buckets", 32)
        bias = f"{stack}.block.0.layer.0.SelfAttention.relative_attention_bias"
        weights.linear(bias, buckets, heads, False, 3)
        weights.norm(f"{stack}.final_layer_norm", width, False)
    if gated:
        weights.linear("lm_head", config["vocab_size"], width, False, 2)
    return weights


# ---- Folders ----


def write_modules(folder, width, names):
    def add(kind, config=None):
        path = f"{len(modules)}_{kind}"
        modules.append(module(path, kind))
        (folder / path).mkdir()
        if config:
            write_json(folder / path / "config.json", config)
        return folder / path

    def module(path, kind):
        number = len(modules)
        return {"idx": number, "name": str(number), "path": path, "type": f"{package}.{kind}"}

    package = "sentence_transformers.models"
    modules: list[dict] = []
    modules.append(module("", "Transformer"))
    add("Pooling", {"word_embedding_dimension": width, "pooling_mode": names[0]})
    for name in names[1:]:
        if name == "Normalize":
            add(name)
            continue
        bias = name == "Tanh"
        function = f"torch.nn.modules.{'activation' if bias else 'linear'}.{name}"
        sizes = {"in_features": width, "out_features": width - 12}
        path = add("Dense", sizes | {"bias": bias, "activation_function": function})
        weights = Weights()
        weights.linear("linear", width - 12, width, bias)
        save_file(weights, path / "model.safetensors")
        width -= 12
    write_json(folder / "modules.json", modules)


def write_question(folder, tokenizer):
    """As sentence-transformers saves a decoder that reranks."""
    package = "sentence_transformers"
    types = {"": "base.modules.transformer.Transformer"}
    types["1_LogitScore"] = "cross_encoder.modules.logit_score.LogitScore"
    modules = [
        {"idx": number, "name": str(number), "path": path, "type": f"{package}.{kind}"}
        for number, (path, kind) in enumerate(types.items())
    ]
    write_json(folder / "modules.json", modules)
    (folder / "1_LogitScore").mkdir()
    yes, no = map(tokenizer.token_to_id, ("yes", "no"))
    write_json(folder / "1_LogitScore/config.json", {"true_token_id": yes, "false_token_id": no})
    write_json(folder / "config_sentence_transformers.json", {"model_type": "CrossEncoder"})
    text = {"method": "forward", "method_output_name": "logits"}
    settings = {"transformer_task": "text-generation", "module_output_name": "causal_logits"}
    settings["modality_config"] = {"text": text, "message": text | {"format": "flat"}}
    write_json(folder / "sentence_bert_config.json", settings)
    (folder / "chat_template.jinja").write_text(RERANK_TEMPLATE)


def write_folder(folder, variant, **changes):
    folder = Path(folder)
    folder.mkdir(parents=True)
    config, modules = EMBEDDERS.get(variant) or ((RERANKERS | T5S)[variant], None)
    config = config | changes
    kind = config["model_type"]
    roles = {"pad_token": "<pad>", "eos_token": "</s>"}
    if variant == "qwen3-rank":
        weights, tokenizer = tiny_models.make_weights(config), merging_tokenizer(False)
        write_question(folder, tokenizer)
    elif kind in layouts.LAYOUTS:
        layouts.LAYOUTS[kind](weights := Weights(), config)
        merges = kind in ("modernbert", "gemma3_text")
        tokenizer = merging_tokenizer(True) if merges else make_tokenizer(kind)
        roles |= {"bos_token": "<s>", "sep_token": "</s>", "unk_token": "<unk>"}
    elif kind.startswith("qwen"):
        weights = tiny_models.make_weights(config)
        weights = {name.removeprefix("model."): values for name, values in weights.items()}
        tokenizer, roles = decoder_tokenizer(), {"pad_token": "<|im_end|>"}
    else:
        weights = t5_weights(config) if kind == "t5" else bert_weights(config)
        tokenizer = make_tokenizer(kind)
    write_json(folder / "config.json", config)
    save_file(weights, folder / "model.safetensors", {"format": "pt"})
    tokenizer.save(str(folder / "tokenizer.json"))
    inputs = ["input_ids", "attention_mask", *["token_type_ids"] * (kind == "bert")]
    settings = {"tokenizer_class": "PreTrainedTokenizerFast", "model_input_names": inputs}
    write_json(folder / "tokenizer_config.json", roles | settings)
    if modules:
        write_modules(folder, config["hidden_size"], modules)
    if variant == "bert-dense":
        prompts = {"prompts": {"query": "the boat, "}, "default_prompt_name": "query"}
        write_json(folder / "config_sentence_transformers.json", prompts)
    return folder


# ---- GGUF, with the `gguf` package's names for tensors ----


def add_tokenizer(writer, kind):
    if kind == "bert":
        tokens = [piece[2:] if piece.startswith("##") else f"▁{piece}" for piece in PIECES]
        writer.add_tokenizer_model("bert")
        writer.add_sep_token_id(2)
    else:
        tokens = [token for token, _ in UNIGRAMS]
        writer.add_tokenizer_model("t5")
        writer.add_token_scores([0.0] * len(SPECIAL) + [score for _, score in UNIGRAMS])
        writer.add_add_bos_token(kind != "t5")
    writer.add_token_list(SPECIAL + tokens)
    writer.add_token_types([3] * len(SPECIAL) + [1] * len(tokens))
    writer.add_bos_token_id(0)
    writer.add_eos_token_id(2)
    writer.add_unk_token_id(3)


def add_settings(writer, config):
    if config["model_type"] == "t5":
        writer.add_embedding_length(config["d_model"])
        writer.add_feed_forward_length(config["d_ff"])
        writer.add_block_count(config["num_layers"])
        writer.add_decoder_block_count(config["num_decoder_layers"])
        writer.add_head_count(config["num_heads"])
        writer.add_key_length(config["d_kv"])
        writer.add_decoder_start_token_id(config["decoder_start_token_id"])
        return
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_layer_norm_eps(config["layer_norm_eps"])


def write_gguf(folder, variant):
    """Converts a folder of BERT, XLM-RoBERTa or Flan-T5, and returns the file beside it."""
    config = json.loads((folder / "config.json").read_text())
    kind = config["model_type"]
    architecture = gguf.MODEL_ARCH.T5 if kind == "t5" else gguf.MODEL_ARCH.BERT
    path = folder.with_suffix(".gguf")
    writer = gguf.GGUFWriter(path, gguf.MODEL_ARCH_NAMES[architecture])
    add_settings(writer, config)
    add_tokenizer(writer, kind)
    if variant in EMBEDDERS:
        writer.add_pooling_type(gguf.PoolingType[EMBEDDERS[variant][1][0].upper()])
    names = gguf.get_tensor_name_map(architecture, 3)
    for name, values in load_file(folder / "model.safetensors").items():
        name = name.removeprefix("bert.").removeprefix("roberta.")
        if name.startswith("pooler.") or name.endswith("position_ids"):
            continue
        if kind == "bert" and name.startswith("classifier."):
            name = name.replace(".", ".out_proj.")
        if kind == "xlm-roberta" and "position_embeddings" in name:
            values = values[2:]
        writer.add_tensor(names.get_name(name, (".weight", ".bias")), values)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path
