"""The published encoders that tests run, and the texts that they are given."""

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
EMBEDDERS = [MINILM, MULTILINGUAL]
MPNET = "sentence-transformers/all-mpnet-base-v2"
DISTILBERT = "distilbert/distilbert-base-uncased"
MODERNBERT = "ibm-granite/granite-embedding-small-english-r2"
# They are larger, so they get shorter texts, and only the start of each vector is recorded.
SAMPLED_EMBEDDERS = [MPNET, DISTILBERT, MODERNBERT]
SAMPLED_DIMENSIONS = 48
RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
FLAN = "google/flan-t5-small"
T5S = [FLAN, "google-t5/t5-small"]

PARAGRAPH = (
    "Kelp forests grow along cold coasts, where the water is clear enough for light to reach the "
    "rocks. A single frond can gain half a metre in a day. Otters eat the urchins that would "
    "otherwise graze the forest bare, and so where the otters were hunted, the kelp went too."
)
TEXTS = [
    "kelp",
    "Crème brûlée",
    PARAGRAPH,
    "海藻は冷たい海で育つ。 Водоросли растут в море.",
    PARAGRAPH * 9,
]
SAMPLED_TEXTS = [*TEXTS[:4], f"{PARAGRAPH}    " * 3]
QUERY = "What do otters eat?"
DOCUMENTS = [
    "The ferry leaves the harbour at six.",
    PARAGRAPH,
    "Sea otters feed on urchins, crabs and clams.",
    "Otters have the densest fur of any animal.",
    "People eat kelp in soups and salads.",
    "",
]
# Beyond both models' contexts, and unlike at its two ends.
LONG = f"{PARAGRAPH} " * 3 + " ".join(DOCUMENTS[:1] * 45 + DOCUMENTS[2:])
LONG_PAIRS = [(QUERY, LONG), (LONG, DOCUMENTS[2]), (f"{QUERY} " * 60, LONG)]
PROMPTS = [
    "translate English to German: The house by the sea is very old, but we like it.",
    "Answer the question. What is the capital of France?",
    f"summarize: {PARAGRAPH}",
    "Write a short story about a lighthouse keeper and a storm.",
    f"{PARAGRAPH} " * 5 + "Question: Why did the kelp go? Think step by step.",
]
MAX_TOKENS = 80
