"""What gets installed, used from outside the checkout."""

import gzip
import os
import subprocess

import pytest

from support.paths import BUILD, ROOT
from support.serving import PATIENCE, program


def run(*command, **options):
    done = subprocess.run(
        list(map(str, command)), capture_output=True, text=True, timeout=PATIENCE, **options
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def from_make_install(folder):
    run("cmake", "--install", BUILD, "--prefix", folder / "prefix")
    return folder / "prefix"


def from_the_package(folder):
    program("dpkg-shlibdeps")
    run("cpack", "-B", folder, cwd=BUILD)
    (package,) = folder.glob("baton_*.deb")
    depends = run("dpkg-deb", "--field", package, "Depends")
    assert "libmicrohttpd" in depends and "mpi" not in depends
    run("dpkg-deb", "--raw-extract", package, folder / "root")
    assert (folder / "root/DEBIAN/conffiles").read_text() == "/etc/default/baton\n"
    assert (folder / "root/etc/default/baton").stat().st_mode & 0o777 == 0o600
    assert (folder / "root/DEBIAN/shlibs").read_text().startswith("libbaton ")
    for each in folder.glob("*.deb"):
        files = run("dpkg-deb", "--contents", each)
        notes = f"/usr/share/doc/{each.name.split('_')[0]}"
        assert f"{notes}/changelog.gz" in files and f"{notes}/copyright" in files
    return folder / "root/usr"


@pytest.mark.parametrize("install", [from_make_install, from_the_package])
def test_the_program_and_the_library_work_where_they_land(install, tiny_model, tmp_path):
    prefix = install(tmp_path)
    asked = ["run", tiny_model, "--no-disk-cache", "-n", 9, "--seed", 1, "hello"]
    options = {"cwd": tmp_path, "stdin": subprocess.DEVNULL}
    assert run(prefix / "bin/baton", *asked, **options) == run(BUILD / "baton", *asked, **options)
    staged = run(prefix / "bin/baton", *asked, "--stages", 2, **options)
    assert staged == run(BUILD / "baton", *asked, **options)
    assert "ExecStart=" in (prefix / "lib/systemd/system/baton.service").read_text()
    assert b".TH BATON" in gzip.decompress((prefix / "share/man/man1/baton.1.gz").read_bytes())
    assert "complete" in (prefix / "share/bash-completion/completions/baton").read_text()

    (description,) = prefix.rglob("baton.pc")
    version = run("pkg-config", "--modversion", description)
    assert run(prefix / "bin/baton", "--version") == f"baton {version}"
    flags = run("pkg-config", "--cflags", "--libs", description).split()
    example = prefix / "share/doc/baton/examples/generate.c"
    run(
        "cc",
        "-std=c11",
        "-Wall",
        "-Wextra",
        "-Werror",
        example,
        "-o",
        "generate",
        *flags,
        **options,
    )
    environment = os.environ | {"LD_LIBRARY_PATH": str(description.parents[1])}
    assert any(run("./generate", tiny_model, "x", env=environment, **options) for _ in range(9))
    failed = subprocess.run(
        ["./generate", "absent"], env=environment, capture_output=True, **options
    )
    assert failed.returncode == 1 and b"absent" in failed.stderr


def test_uninstall_removes_only_what_was_installed(tmp_path):
    own = ["bin/baton", "share/doc/baton/docs/api.md", "share/doc/baton/README.md"]
    for name in [*own, "bin/other"]:
        (tmp_path / "root/my baton" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "root/my baton" / name).touch()
    (tmp_path / "install_manifest.txt").write_text("\n".join(f"/my baton/{name}" for name in own))
    settings = [f"BUILD={tmp_path}", f"DESTDIR={tmp_path}/root"]
    run(program("make"), "-C", ROOT, "uninstall", *settings)
    left = sorted(path.name for path in (tmp_path / "root/my baton").rglob("*"))
    assert left == ["bin", "doc", "other", "share"]


def test_uninstall_leaves_empty_folders_beside_a_prefix_that_is_named_baton(tmp_path):
    for name in ["bin", "projects/empty"]:
        (tmp_path / "baton" / name).mkdir(parents=True)
    (tmp_path / "baton/bin/baton").touch()
    (tmp_path / "install_manifest.txt").write_text(f"{tmp_path}/baton/bin/baton")
    run(program("make"), "-C", ROOT, "uninstall", f"BUILD={tmp_path}")
    assert (tmp_path / "baton/projects/empty").is_dir()
    assert not (tmp_path / "baton/bin/baton").exists()


def test_clean_removes_only_a_build_folder(tmp_path):
    folder = tmp_path / "build"
    folder.mkdir()
    command = [program("make"), "-C", ROOT, "clean", f"BUILD={folder}"]
    assert subprocess.run(command, capture_output=True).returncode != 0 and folder.exists()
    (folder / "CMakeCache.txt").write_bytes((BUILD / "CMakeCache.txt").read_bytes())
    run(*command)
    assert not folder.exists()
