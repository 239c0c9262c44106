"""Checks which folder uses which, how large each is, that only base/os/ depends on the system, and
what the shared library exports."""

import argparse
import re
import subprocess
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path, PurePath

# Every folder of src/. Each may use itself and those before it.
ENGINE_AND_BELOW = """
    base base/os base/threads
    format
    text/json_schema text/tokenizer text/jinja/values text/jinja
    text/grammar/term text/grammar/tokens text/grammar/schema text/grammar/ebnf text/grammar
    media media/audio
    compute/parts compute/ops/streams compute/ops/sparse compute/ops compute compute/shard
    model/source model/builder model/families
    model/families/attention model/families/hybrid model/families/encoder model/families/speech
    model model/vision
    backend/host backend/reference/common
    backend/reference/ops/streams backend/reference/ops/sparse
    backend/reference/ops backend/reference
    backend/cpu/kernels backend/cpu/avx2 backend/cpu/avxvnni backend/cpu/avx512 backend/cpu/neon
    backend/cpu/portable backend/cpu/common backend/cpu/ops/streams backend/cpu/ops/sparse
    backend/cpu/ops backend/cpu backend
    backend/ggml/common backend/ggml/ops/streams backend/ggml/ops/sparse
    backend/ggml/ops backend/ggml
    cache
    sched
    sample
    exec exec/transport exec/stage exec/hosts exec/placement exec/pipeline
    propose
    engine/state engine/request engine/media engine/disk engine/speculation engine/loop
    engine/setup engine engine/speech
""".split()
FOLDERS = (
    ENGINE_AND_BELOW
    + """
    chat/formats chat/reply chat/template/go chat/template chat/rewrite chat
    hub
    catalog
    server/http server/api/common/settings server/api/common/conversation server/api/common
    server/api/llama server/api/openai server/api/responses server/api/anthropic server/api/ollama
    server/api/embeddings server/api/audio server/admin server
    bench
    cli/settings cli/commands cli
    programs/baton programs/worker programs/stage
""".split()
)
CLIENTS_OF_THE_API = ("chat", "catalog", "server", "bench", "cli", "programs/baton")
# These hold nothing of an engine, so a client of the API may use them.
STANDALONE = ("base/", "text/jinja/", "text/json_schema/", "media/image_format.", "sample/stop.")
MOST_C_FILES = 21
# IEEE 754 does not fix the last bits of these, and they differ between C libraries and CPUs.
INEXACT = re.compile(
    r"(a?(sin|cos|tan)h?|sincos|atan2|exp(2|10|m1)?|log(2|10|1p)?|pow|erfc?|cbrt|hypot|[lt]gamma)[fl]?"
)
# Nothing exact comes of these: other backends, estimates of time, and a template's own arithmetic.
MAY_BE_INEXACT = ("backend/reference/", "backend/ggml/", "propose/step_cost.", "text/jinja/")
INCLUDE = re.compile(r'\s*#\s*include\s*(["<])([^">]+)')
# Outside base/os/ the compiler hides the C library's extensions. These are the ones that it cannot:
SYSTEM_SPECIFIC = re.compile(
    r"""
    # headers that are not POSIX's, but for BSD's list macros
      <sys/(?!(mman|queue|resource|select|socket|stat|statvfs|time|types|uio|un|utsname|wait)\.h)
        [\w/]+\.h>
    | <((linux|asm|mach|mach-o|hwloc)/[\w/]+
        |alloca|byteswap|endian|execinfo|hwloc|ifaddrs|link|malloc|numa|pty)\.h>
    # names that glibc always shows, and POSIX that macOS lacks or reads otherwise
    | \b(SOCK_(CLOEXEC|NONBLOCK)|MSG_(NOSIGNAL|DONTWAIT|MORE)|SO_PEERCRED|TCP_(?!NODELAY)[A-Z_]+
        |MAP_(ANON|ANONYMOUS|NORESERVE|POPULATE|HUGETLB)|CLOCK_(BOOTTIME|\w+_COARSE|\w+_RAW)
        |_SC_(NPROCESSORS_\w+|\w*PHYS_PAGES|LEVEL\w+)|st_[acm]tim|[gs]etpriority
        |pthread_(condattr_setclock|mutex_timedlock|barrier_\w+|spin_\w+)|sem_(init|timedwait)
        |clock_nanosleep|timer_create|fdatasync|posix_f(advise|allocate))\b
    # asking which system it is, or for more of it
    | \b(__linux__|__APPLE__|__GLIBC__|_(GNU|DEFAULT|BSD|DARWIN_C)_SOURCE)\b
    | "/(proc\b|sys\b|dev/(?!null"))
    """,
    re.VERBOSE,
)


def folder_of(path: str) -> str:
    return PurePath(path).parent.as_posix()


def judge_use(folder: str, used: str) -> str | None:
    """What is wrong with a file in `folder` using the file `used`, if anything."""
    target = folder_of(used)
    if FOLDERS.index(target) > FOLDERS.index(folder):
        return f"{target}/ comes after {folder}/"
    if folder.startswith("backend") and target.startswith("model"):
        return "backends know ops, never models"
    is_inside = target in ENGINE_AND_BELOW and not used.startswith(STANDALONE)
    if folder.startswith(CLIENTS_OF_THE_API) and is_inside:
        return f"{folder}/ reaches the engine only through baton.h"
    return None


def judge_include(folder: str, header: str, quoted: bool) -> str | None:
    if folder_of(header) not in FOLDERS:
        return "name it from the top of src/" if quoted and header != "baton.h" else None
    if folder == "include":
        return "the public header stands alone"
    return judge_use(folder, header)


def check_includes(root: Path) -> Iterator[str]:
    sources = sorted([*root.glob("include/*.h"), *root.glob("src/**/*.[ch]")])
    if not sources:
        yield f"{root}: holds no sources"
    for source in sources:
        path = source.relative_to(root).as_posix()
        folder = folder_of(path.removeprefix("src/"))
        if folder not in [*FOLDERS, "include"]:
            yield f"{path}: is in no layer"
            continue
        for number, line in enumerate(source.read_text(encoding="utf-8").splitlines(), 1):
            found = INCLUDE.match(line)
            if found and (fault := judge_include(folder, found[2], found[1] == '"')):
                yield f"{path}:{number}: includes {found[2]}, but {fault}"


def check_portability(root: Path) -> Iterator[str]:
    for source in sorted(root.glob("src/**/*.[ch]")):
        if source.is_relative_to(root / "src/base/os"):
            continue
        for number, line in enumerate(source.read_text(encoding="utf-8").splitlines(), 1):
            if found := SYSTEM_SPECIFIC.search(line):
                place = f"{source.relative_to(root)}:{number}"
                yield f"{place}: {found[0]} depends on the system, so it belongs in base/os/"


def check_sizes(root: Path) -> Iterator[str]:
    counts = Counter(source.parent.relative_to(root) for source in root.glob("src/**/*.c"))
    for folder, count in sorted(counts.items()):
        if count > MOST_C_FILES:
            yield f"{folder}: holds {count} C files; divide it by job"


def read_public_names(root: Path) -> set[str]:
    header = (root / "include/baton.h").read_text(encoding="utf-8")
    return set(re.findall(r"^BATON_API [^(]*\b(baton_\w+)\(", header, re.MULTILINE))


def check_symbols(root: Path, build: Path) -> Iterator[str]:
    """Includes do not show a function that is declared in one folder and defined in a later one."""
    sources = {
        str(item): source
        for item in build.glob("CMakeFiles/*.dir/src/**/*.c.o")
        if (root / "src" / (source := item.as_posix().split(".dir/src/")[-1][:-2])).exists()
    }
    if not sources:
        yield f"{build}: holds no objects"
        return
    # Which of the rest are built depends on the processor, and on what is installed.
    for path in sorted(root.glob("src/**/*.c")):
        source = path.relative_to(root / "src").as_posix()
        if source not in sources.values() and not source.startswith(("backend/", "programs/")):
            yield f"{build}: has no object for src/{source}"
    command = ["nm", "--extern-only", "--portability", "--print-file-name", *sources]
    lines = subprocess.check_output(command, text=True).splitlines()
    pairs = (line.rsplit(": ", 1) for line in lines)
    symbols = sorted((sources[item], *rest.split()[:2]) for item, rest in pairs)
    homes = defaultdict(list)
    for source, name, kind in symbols:
        if kind != "U":
            homes[name].append(source)
    public = read_public_names(root)
    for source, name, kind in symbols:
        folder = folder_of(source)
        if kind == "U" and INEXACT.fullmatch(name) and not source.startswith(MAY_BE_INEXACT):
            yield f"src/{source}: uses the C library's {name}; use base/elementary.h"
        if kind != "U" or name not in homes or (name in public and folder not in ENGINE_AND_BELOW):
            continue
        # A module or a program may have a function of its own that is named as another is.
        faults = [judge_use(folder, home) for home in homes[name]]
        if all(faults):
            yield f"src/{source}: uses {name} of {homes[name][0]}, but {faults[0]}"


def check_exports(root: Path, library: Path) -> Iterator[str]:
    declared = read_public_names(root)
    command = ["nm", "--dynamic", "--defined-only", "--portability", str(library)]
    symbols = subprocess.check_output(command, text=True).splitlines()
    exported = {line.split()[0] for line in symbols}
    for name in sorted(exported - declared):
        yield f"{library}: exports {name}, which baton.h does not declare"
    for name in sorted(declared - exported):
        yield f"{library}: does not export {name}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--root", type=Path, default=Path(__file__).resolve().parents[1])
    parser.add_argument("--library", type=Path, help="libbaton.so")
    parser.add_argument("--build", type=Path, help="a build folder, whose objects are read")
    arguments = parser.parse_args()
    faults = [*check_includes(arguments.root), *check_sizes(arguments.root)]
    faults += check_portability(arguments.root)
    if arguments.build and not faults:
        faults += check_symbols(arguments.root, arguments.build)
    if arguments.library:
        faults += check_exports(arguments.root, arguments.library)
    for fault in faults:
        print(fault)
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
