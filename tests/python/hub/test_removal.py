"""`baton rm` on caches that huggingface_hub has filled, and must still be able to use."""

import fcntl
import json
import os
import random
import shutil
import subprocess

import pytest
from huggingface_hub import hf_hub_download, scan_cache_dir, snapshot_download
from huggingface_hub.utils._shared_blobs import publish_blob_to_shared_store

from support.mock_hub import REPO, MockHub, sha256
from support.paths import BUILD
from support.serving import PATIENCE

Q4, Q8, PROJECTOR = "m-Q4_0.gguf", "m-Q8_0.gguf", "mmproj-F16.gguf"
SETTINGS = ["config.json", "tokenizer.json", "tokenizer_config.json", "1_Pooling/config.json"]
OLD, NEW = "a" * 40, "b" * 40


def made(*names):
    return {name: name.encode() * 3 for name in names}


class Cache:
    def __init__(self, root, hub):
        self.root, self.hub, self.folder = root, hub, root / "models--acme--tiny"

    def baton(self, *arguments, fails=None):
        environment = {"HF_HUB_CACHE": str(self.root), "HF_HOME": str(self.root.parent)}
        environment |= {"HF_ENDPOINT": self.hub.url, "OLLAMA_MODELS": str(self.root.parent)}
        command = [BUILD / "baton", *arguments]
        done = subprocess.run(
            command, env=environment, capture_output=True, text=True, timeout=PATIENCE
        )
        assert done.returncode == (1 if fails else 0) and (fails or "") in done.stderr, done.stderr
        return done.stdout

    def download(self, files, commit=OLD, revision="main", listing=True):
        self.hub.files, self.hub.commit = files, commit
        where = {"cache_dir": self.root, "endpoint": self.hub.url, "token": False}
        if listing:
            snapshot_download(REPO, revision=revision, **where)
        for name in [] if listing else files:
            hf_hub_download(REPO, name, revision=revision, **where)
        return self.folder / "snapshots" / commit

    def scan(self):
        """Each revision's files, by huggingface_hub. No blob may be left without a link."""
        found = scan_cache_dir(self.root)
        assert found.warnings == []
        revisions = [revision for repo in found.repos for revision in repo.revisions]
        used = {file.blob_path for revision in revisions for file in revision.files}
        assert set(self.folder.glob("blobs/*")) <= used
        return {
            revision.commit_hash: {
                str(file.file_path.relative_to(revision.snapshot_path)): file.file_path.read_bytes()
                for file in revision.files
            }
            for revision in revisions
        }

    def lock(self, content):
        path = self.root / ".locks" / self.folder.name / f"{sha256(content)}.lock"
        held = path.open("w")
        fcntl.flock(held, fcntl.LOCK_EX)
        return held


@pytest.fixture
def cache(tmp_path):
    with MockHub() as hub:
        yield Cache(tmp_path / "hub", hub)


def test_a_repository_with_no_model_is_left_alone(cache):
    files = made("pytorch_model.bin", "onnx/model.onnx", "model.fp16.safetensors", *SETTINGS)
    cache.download(files)
    assert cache.baton("list", "--json") == "[]\n"
    cache.baton("rm", REPO, fails="holds no model that 'baton list' shows")
    assert cache.scan() == {OLD: files}


@pytest.mark.parametrize("other", ["onnx/model.onnx", "pytorch_model.bin", "tokenizer.model"])
def test_other_formats_keep_the_settings(cache, other):
    kept = made(other, *SETTINGS)
    cache.download(kept | made("model.safetensors"))
    assert cache.baton("rm", REPO).splitlines()[:2] == [
        f"removed {REPO}, freeing 51 B",
        "  model.safetensors: freed 51 B",
    ]
    assert cache.scan() == {OLD: kept}
    again = hf_hub_download(REPO, other, cache_dir=cache.root, local_files_only=True)
    assert again.endswith(other)


def test_shards_and_settings_go_and_a_readme_stays(cache):
    index = json.dumps({"weight_map": {"a": "1.safetensors", "b": "2.safetensors"}}).encode()
    files = made("1.safetensors", "2.safetensors", "README.md", *SETTINGS)
    snapshot = cache.download(files | {"model.safetensors.index.json": index})
    assert "1 other file stays" in cache.baton("rm", REPO)
    assert cache.scan() == {OLD: made("README.md")} and os.listdir(snapshot) == ["README.md"]


@pytest.mark.parametrize("listing", [True, False])
def test_the_projector_goes_with_the_last_model_and_the_folder_with_the_last_file(cache, listing):
    parts = [f"F16/m-F16-0000{part}-of-00002.gguf" for part in (1, 2)]
    cache.download(made(Q4, PROJECTOR, "eagle3-m-F16.gguf", *parts), listing=listing)
    cache.baton("rm", f"{REPO}:F16")
    assert cache.scan() == {OLD: made(Q4, PROJECTOR, "eagle3-m-F16.gguf")}
    cache.baton("rm", REPO)
    assert cache.scan() == {OLD: made("eagle3-m-F16.gguf")}
    cache.baton("rm", f"{REPO}:eagle3-m-F16.gguf")
    assert not cache.folder.exists()


def test_a_model_takes_only_the_projector_of_its_own_folder(cache):
    cache.download(made(f"large/{PROJECTOR}", f"small/{PROJECTOR}", f"small/{Q4}"))
    cache.baton("rm", REPO)
    assert cache.scan() == {OLD: made(f"large/{PROJECTOR}")}


def test_other_revisions_keep_their_files(cache):
    cache.download(made(Q4, Q8), OLD, revision=OLD)
    cache.baton("rm", f"{REPO}:Q4_0", fails=f"not on the main branch, but in revision {OLD}")
    cache.download(made(Q4) | {Q8: b"newer"}, NEW)
    said = cache.baton("rm", f"{REPO}:Q4_0", f"{REPO}:Q8_0")
    assert f"{Q4}: freed 0 B; 33 B stay for revision aaaaaaaa" in said
    assert f"{Q8}: freed 5 B\n" in said
    assert cache.scan() == {OLD: made(Q4, Q8), NEW: {}}
    assert "freeing 33 B" in cache.baton("rm", "--all-revisions", f"{REPO}:Q4_0")
    assert cache.scan() == {OLD: made(Q8), NEW: {}}


def test_a_blob_stays_for_another_file(cache):
    cache.download({Q4: b"same", Q8: b"same"})
    assert f"4 B stay for {Q8}" in cache.baton("rm", f"{REPO}:Q4_0")
    assert cache.scan() == {OLD: {Q8: b"same"}}


def test_copies_in_place_of_links(cache, tmp_path):
    snapshot = cache.download(made(Q4, Q8, "README.md"))
    for link in snapshot.iterdir():
        link.resolve().replace(link)
    os.link(snapshot / Q8, tmp_path / "kept")
    assert "freeing 33 B" in cache.baton("rm", f"{REPO}:Q4_0")
    assert "freeing 0 B" in cache.baton("rm", f"{REPO}:Q8_0")
    assert cache.scan() == {OLD: made("README.md")}


def test_no_link_is_followed_out_of_the_cache(cache, tmp_path):
    files, outside = made(Q4, Q8, "big/m-F16.gguf"), tmp_path / "outside"
    snapshot = cache.download(files)
    shutil.copytree(snapshot, outside)
    shutil.rmtree(snapshot / "big")
    for link, target in [(snapshot / Q4, Q4), ((snapshot / Q8).resolve(), Q8)]:
        link.unlink()
        link.symlink_to(outside / target)
    (snapshot / "big").symlink_to(outside / "big")
    cache.baton("rm", f"{REPO}:F16", fails="lies in a folder that is a link")
    assert f"stay in {outside / Q8}" in cache.baton("rm", f"{REPO}:Q4_0", f"{REPO}:Q8_0")
    assert os.listdir(snapshot) == ["big"]
    for name in ["../..", "a/../..", str(outside / Q4)]:
        cache.baton("rm", name, fails="is not of the form")
    assert {name: (outside / name).read_bytes() for name in files} == files


def test_blobs_in_a_linked_folder_stay(cache, tmp_path):
    cache.download(made(Q4, Q8))
    (cache.folder / "blobs").rename(tmp_path / "pool")
    (cache.folder / "blobs").symlink_to(tmp_path / "pool")
    assert "freeing 0 B" in cache.baton("rm", f"{REPO}:Q4_0")
    assert len(os.listdir(tmp_path / "pool")) == 2


def test_content_that_repositories_share_goes_with_the_last(cache):
    cache.download(made(Q4))
    twin = shutil.copytree(cache.folder, cache.root / "models--acme--twin", symlinks=True)
    for blob in [*cache.folder.glob("blobs/*"), *twin.glob("blobs/*")]:
        assert publish_blob_to_shared_store(
            blob_path=str(blob), xet_hash="c" * 64, cache_dir=cache.root, expected_size=33
        )
    assert "freeing 0 B" in cache.baton("rm", REPO)
    assert cache.scan() == {OLD: made(Q4)}
    assert "freeing 33 B" in cache.baton("rm", "acme/twin")
    assert cache.scan() == {} and not (cache.root / "blobs/cc" / ("c" * 64)).exists()


def test_a_download_in_progress_is_left_what_it_needs(cache):
    files = made(Q4, f"big/{Q8}", PROJECTOR)
    snapshot = cache.download(files)
    blob = (snapshot / "big" / Q8).resolve()
    (snapshot / "big" / Q8).unlink()
    partial = blob.rename(f"{blob}.incomplete")
    with cache.lock(files[f"big/{Q8}"]):
        cache.baton("rm", f"{REPO}:Q8_0", fails="is being downloaded")
        cache.baton("rm", f"{REPO}:Q4_0")
    assert partial.exists() and sorted(os.listdir(snapshot)) == ["big", PROJECTOR]


def test_a_pull_that_stopped_can_be_listed_and_removed(cache):
    cache.hub.files = {Q4: bytes(100)}
    cache.hub.faults[Q4] = [lambda h: h.reply(200, bytes(40), length=100), lambda h: h.reply(404)]
    cache.baton("pull", REPO, fails="HTTP 404")
    assert scan_cache_dir(cache.root).warnings == []
    assert "(incomplete)" in cache.baton("list") and cache.baton("list", "--names") == ""
    assert "freeing 40 B" in cache.baton("rm", REPO)
    assert not cache.folder.exists()


@pytest.mark.parametrize("seed", range(6))
def test_in_any_cache_nothing_else_changes_and_the_bytes_add_up(cache, seed):
    rng = random.Random(seed)
    owned = {"Q4_0": {Q4, PROJECTOR}, "Q8_0": {Q8, PROJECTOR}}
    owned["auto"] = {"model.safetensors", *SETTINGS}
    names = [Q8, PROJECTOR, "model.safetensors", "README.md", "pytorch_model.bin", *SETTINGS]
    for commit in (OLD, NEW):
        files = {name: bytes(rng.randint(1, 6)) for name in [Q4, *rng.sample(names, 7)]}
        cache.download(files, commit, listing=rng.random() < 0.5)

    def size():
        return sum(blob.stat().st_size for blob in cache.folder.glob("blobs/*"))

    while rows := json.loads(cache.baton("list", "--json")):
        name, before, size_before = rng.choice(rows)["name"], cache.scan(), size()
        said, after = cache.baton("rm", name), cache.scan()
        assert after[OLD] == before[OLD] and after[NEW].items() < before[NEW].items()
        assert before[NEW].keys() - after[NEW].keys() <= owned[name.partition(":")[2] or "auto"]
        assert f"freeing {size_before - size()} B\n" in said
        assert len(json.loads(cache.baton("list", "--json"))) == len(rows) - 1
