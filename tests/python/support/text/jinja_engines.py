"""Renders a template with baton, and with Jinja2 set up as transformers sets it up."""

import copy
import functools
import json
import subprocess
import warnings
from dataclasses import dataclass, field
from datetime import datetime

import jinja2
import jinja2.ext
import jinja2.sandbox

from support.paths import BUILD

DRIVER = BUILD / "tests" / "jinja_render"
NOW = datetime(2024, 3, 5, 7, 8, 9)


@dataclass
class Result:
    outcome: str  # "rendered", "raised" (by raise_exception) or "failed"
    text: str  # The output, or else the message.
    plain: list = field(default_factory=list)
    steps: int = 0

    def marked(self):
        """The output, with the request's bytes between « and »."""
        data, pieces, done = self.text.encode(), [], 0
        for start, end in self.plain:
            pieces += [data[done:start].decode(), "«", data[start:end].decode(), "»"]
            done = end
        return "".join(pieces) + data[done:].decode()

    def agrees_with(self, other):
        return self.outcome == other.outcome and (
            self.outcome == "failed" or self.text == other.text
        )


class Baton:
    """The driver, running for the length of a `with` block."""

    def __enter__(self):
        self.process = subprocess.Popen([DRIVER], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        return self

    def __exit__(self, *failure):
        self.process.communicate()
        assert self.process.returncode == 0

    def render(self, source, variables=None):
        source = source.encode() if isinstance(source, str) else source
        data = json.dumps(variables or {}, ensure_ascii=False).encode()
        self.process.stdin.write(b"%d %d\n" % (len(source), len(data)) + source + data)
        self.process.stdin.flush()
        line = self.process.stdout.readline()
        assert line, f"the driver crashed on {source[:2000]!r}"
        answer = json.loads(line)
        text = self.process.stdout.read(answer["length"]).decode()
        bounds = answer["plain"]
        assert bounds == sorted(set(bounds)) and all(end <= answer["length"] for end in bounds)
        plain = list(zip(bounds[::2], bounds[1::2], strict=True))
        return Result(answer["outcome"], text + answer["message"], plain, answer["steps"])


class Raised(Exception):
    pass


def raise_exception(message):
    raise Raised(message)


def tojson(value, ensure_ascii=False, indent=None, separators=None, sort_keys=False):
    return json.dumps(
        value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys
    )


class Generation(jinja2.ext.Extension):
    tags = {"generation"}

    def parse(self, parser):
        next(parser.stream)
        return jinja2.nodes.Scope(parser.parse_statements(["name:endgeneration"], drop_needle=True))


class Compiler(jinja2.compiler.CodeGenerator):
    """Lets `set` change a dict's member, as baton and llama.cpp do."""

    def writeline(self, line, *more, **named):
        super().writeline(line.replace(", Namespace):", ", (Namespace, dict)):"), *more, **named)


class Sandbox(jinja2.sandbox.ImmutableSandboxedEnvironment):
    code_generator_class = Compiler

    def is_safe_attribute(self, owner, name, value):
        changes_list = isinstance(owner, list) and not name.startswith("_")
        return changes_list or super().is_safe_attribute(owner, name, value)


SANDBOX = Sandbox(
    trim_blocks=True,
    lstrip_blocks=True,
    extensions=[Generation, jinja2.ext.loopcontrols, jinja2.ext.do],
)
SANDBOX.filters.update(tojson=tojson, from_json=json.loads)
SANDBOX.globals.update(raise_exception=raise_exception, strftime_now=NOW.strftime)
compile_template = functools.lru_cache(maxsize=4)(SANDBOX.from_string)


def jinja2_render(source, variables=None):
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Python frowns on odd escapes and on `none[1:]`.
            template = compile_template(source)
        return Result("rendered", template.render(copy.deepcopy(variables or {})))
    except Raised as raised:
        return Result("raised", str(raised))
    except Exception as failure:  # A template can bring about any of Python's errors.
        return Result("failed", repr(failure))


def disagreements(baton, jobs):
    """Those of the (source, variables) on which the engines differ, and how many rendered."""
    found, rendered = [], 0
    for source, variables in jobs:
        ours, theirs = baton.render(source, variables), jinja2_render(source, variables)
        rendered += theirs.outcome == "rendered"
        if not ours.agrees_with(theirs):
            found.append((source, ours.text, theirs.text))
    return found, rendered
