"""Runs the retrieval settings of docs/embeddings.md, as that page has them, with real LangChain
and LlamaIndex: each indexes docs/, reranks and answers. It takes minutes, and needs the packages
that the page names, with langchain-text-splitters and those of tests/requirements.txt.

    python -m tools.rag_clients [FLAGS OF BATON'S]
"""

import re
import shlex
import sys

from support.paths import ROOT
from support.serving import Server

DOCS = ROOT / "docs"
SECTION = (DOCS / "embeddings.md").read_text().partition("## Retrieval")[2].partition("\n## ")[0]
# Each with the page that answers it.
QUESTIONS = {
    "Is the EXIF orientation of a JPEG applied?": "images.md",
    "What does the flag --pooling do to an embedder?": "embeddings.md",
}


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", SECTION, re.DOTALL)


def allow_only(port):
    """Returns the list of other places that were tried, in case a client swallows the error."""
    tried = []

    def hook(event, arguments):
        if event in ("socket.connect", "socket.getaddrinfo"):
            place = arguments[1] if event == "socket.connect" else arguments
            if tuple(place[:2]) != ("127.0.0.1", port):
                tried.append(place)
                raise OSError(f"only baton may be reached, and not {place}")

    sys.addaudithook(hook)
    return tried


def with_langchain(names):
    """The sizes are those of its tutorial."""
    from langchain_core.documents import Document
    from langchain_core.vectorstores import InMemoryVectorStore
    from langchain_text_splitters import RecursiveCharacterTextSplitter

    pages = [Document(p.read_text(), metadata={"page": p.name}) for p in sorted(DOCS.glob("*.md"))]
    splitter = RecursiveCharacterTextSplitter(chunk_size=1000, chunk_overlap=200)
    store = InMemoryVectorStore(names["embeddings"])
    print(len(store.add_documents(splitter.split_documents(pages))), "chunks")
    for question in QUESTIONS:
        best = names["reranker"].compress_documents(store.similarity_search(question, 8), question)
        context = "\n\n".join(chunk.page_content for chunk in best)
        answer = names["llm"].invoke(f"{context}\n\nQuestion: {question}\nAnswer briefly.")
        yield question, [chunk.metadata["page"] for chunk in best], answer.text


def with_llama_index(names):
    from llama_index.core import SimpleDirectoryReader, VectorStoreIndex

    pages = SimpleDirectoryReader(DOCS, required_exts=[".md"]).load_data()
    index = VectorStoreIndex.from_documents(pages)
    print(len(index.docstore.docs), "chunks")
    engine = index.as_query_engine(similarity_top_k=8, node_postprocessors=[names["reranker"]])
    for question in QUESTIONS:
        answer = engine.query(question)
        yield question, [node.metadata["file_name"] for node in answer.source_nodes], str(answer)


def main(flags):
    (command,) = blocks("sh")
    with Server(*shlex.split(command.replace("\\\n", ""))[2:], *flags) as server:
        tried = allow_only(server.port)
        names = {}
        for settings in blocks("python"):
            print(settings.partition("\n\n")[0])
            exec(settings.replace("http://127.0.0.1:8080", server.url), names)
            run = with_llama_index if "llama_index" in settings else with_langchain
            for question, pages, answer in run(names):
                print(f"  {question}\n    {pages}\n    {answer[:200]!r}", flush=True)
                assert QUESTIONS[question] in pages and answer.strip()
        replies = re.findall(r" (?:GET|POST) (\S+) (\d{3})\b", server.log)
        print(*sorted(set(replies)), sep="\n")
        assert {status for _, status in replies} == {"200"} and not tried, tried


if __name__ == "__main__":
    main(sys.argv[1:])
