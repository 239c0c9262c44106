"""Chat templates and Modelfiles."""

from chat.test_template_files import READABLE, UNREADABLE
from hub.test_modelfile import TEXT as MODELFILE

from seeds.cases import TESTS
from support.chat import go_templates, replying
from support.text import jinja_random


def jinja():
    cases = (TESTS / "text/jinja_cases.txt").read_text("utf-8").split("\n")
    yield from (case.replace("¶", "\n") for case in cases if not case.startswith("# "))
    yield from replying.OWN.values()
    yield from go_templates.TEMPLATES.values()
    yield from [*READABLE.values(), *UNREADABLE, MODELFILE]
    for pattern in (each for kind in "snblax" for each in jinja_random.CHOICES[kind]):
        yield jinja_random.Generator(0).expand("{{ " + pattern + " }}", 0)
    for seed in range(60):
        yield jinja_random.Generator(seed).template()
        yield jinja_random.Generator(seed).expression()
