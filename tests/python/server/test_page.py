"""The page at /, in headless Chromium. A grammar makes the tiny model say what a test needs."""

import io
import json

import pytest
from PIL import Image
from playwright.sync_api import expect, sync_playwright

from support.models.tiny_models import TEMPLATE
from support.serving import PATIENCE, Server, program, wait_for

PHONE = {"viewport": {"width": 360, "height": 640}, "has_touch": True, "is_mobile": True}
HOSTILE = '<img src=x onerror="window.broken=1"><script>window.broken=1</script>'
MARKDOWN = f"""# Title
Some **bold *and* plain**, `<b>code</b>`, snake_case_name, 2 * 3 * 4 and ~~gone~~.

1. one
   - nested
2. [safe](https://site.example/a_(b)) [unsafe](javascript:window.broken=1)

> quoted ![picture](https://site.example/track.png)

| left | right |
|---|--:|
| a \\| b | {HOSTILE} |

```html
{HOSTILE} {"wide " * 60}
```"""


@pytest.fixture(scope="module")
def browser():
    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program("chromium"))


class Visit:
    """Leaving the `with` block checks that the page raised nothing and asked nobody else."""

    def __init__(self, browser, server, **options):
        self.page = browser.new_page(**({"viewport": {"width": 1280, "height": 720}} | options))
        self.page.set_default_timeout(PATIENCE * 1000)
        self.problems, self.bodies, self.extra = [], [], {}
        self.page.on("pageerror", self.note)
        self.page.route(lambda url: not url.startswith(server.url), self.note)
        self.page.route("**/chat/completions", self.amend)
        self.page.goto(server.url)

    def note(self, problem):
        self.problems.append(problem)

    def amend(self, route):
        self.bodies.append(route.request.post_data_json)
        route.continue_(post_data=json.dumps(self.bodies[-1] | self.extra))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        broken = self.page.evaluate("window.broken")
        self.page.close()
        assert (self.problems, broken) == ([], None)

    def say(self, text, answer, **extra):
        """With the keyboard alone. Returns the finished reply."""
        self.extra = {"grammar": f"root ::= {json.dumps(answer)}"} | extra
        replies = self.page.locator(".assistant:not([aria-busy])")
        count = replies.count()
        self.page.keyboard.insert_text(text)
        self.page.keyboard.press("Enter")
        expect(replies).to_have_count(count + 1)
        return replies.last


def test_markdown_is_shown_and_all_else_stays_text(browser, tiny_server):
    with Visit(browser, tiny_server) as visit:
        answer = visit.say(HOSTILE, MARKDOWN).locator(".answer")
        expect(visit.page.locator(".user")).to_have_text(HOSTILE)
        for selector, texts in {
            "h2": ["Title"],
            "strong": ["bold and plain"],
            "em": ["and"],
            "del": ["gone"],
            "p code": ["<b>code</b>"],
            "ol > li > ul > li": ["nested"],
            "blockquote": ["quoted picture"],
            "td": ["a | b", HOSTILE],
            "pre": [f"{HOSTILE} {'wide ' * 60}"],
            "img, script, b": [],
        }.items():
            assert answer.locator(selector).all_text_contents() == texts, selector
        links = [link.get_attribute("href") for link in answer.locator("a").all()]
        assert links == ["https://site.example/a_(b)", "https://site.example/track.png"]
        assert answer.locator("a").first.text_content() == "safe"


def test_markdown_takes_any_text(browser, tiny_server):
    script = """async (sample) => {
        const { markdown } = await import("./web/markdown.js");
        const texts = [...sample].map((_, at) => sample.slice(0, at));
        for (const piece of ["> ", "- ", "*a ", "**a ", "[", "`", "|\\n", "1. a\\n", "\\\\", "_"])
            texts.push(piece.repeat(5000) + "x");
        return texts.filter((text) => text.trim() && markdown(text).length === 0);
    }"""
    with Visit(browser, tiny_server) as visit:
        assert visit.page.evaluate(script, MARKDOWN) == []


def test_history_settings_and_a_new_chat(browser, tiny_server):
    with Visit(browser, tiny_server) as visit:
        page = visit.page
        visit.say("first", "one")
        for key in ["Shift+Tab", "Enter", "Tab"]:
            page.keyboard.press(key)
        for text in ["Be brief.", "0.5", "2"]:
            page.keyboard.type(text)
            page.keyboard.press("Tab")
        expect(visit.say("second", "too long")).to_contain_text("cut off at the length limit")
        body = visit.bodies[1]
        assert [m["content"] for m in body["messages"]] == ["Be brief.", "first", "one", "second"]
        assert (body["temperature"], body["max_tokens"]) == (0.5, 2)
        for key in ["Tab", "Enter"]:
            page.keyboard.press(key)
        visit.say("third", "x")
        assert len(visit.bodies[2]["messages"]) == page.locator("#messages > li").count() == 2


def test_a_refusal_is_shown_and_the_message_is_kept(browser, tiny_server):
    with Visit(browser, tiny_server) as visit:
        expect(visit.say("x" * 3000, "never")).to_contain_text("maximum context length")
        expect(visit.page.get_by_label("Message", exact=True)).to_have_value("x" * 3000)


def test_reasoning_is_set_apart(browser, tiny_model):
    template = TEMPLATE.replace("assistant\n", "assistant\n<think>\n")
    with Server(tiny_model, "--chat-template", template) as server, Visit(browser, server) as visit:
        reply = visit.say("why?", "Because.", thinking_budget=5, logit_bias={"65": 50})
        expect(reply.locator(".answer")).to_have_text("Because.")
        expect(reply.locator(".reasoning div")).to_be_hidden()
        reply.get_by_text("Reasoning").click()
        expect(reply.locator(".reasoning div")).to_have_text("AAAAA")


@pytest.mark.parametrize("how", ["key", "button"])
def test_the_monitor_follows_a_reply_until_it_is_stopped(browser, tiny_model, how):
    flags = ["-np", 4, "--spec", "off", "--device", "reference"]  # As slow as a real model.
    with Server(tiny_model, *flags) as server, Visit(browser, server) as visit:
        page = visit.page
        visit.extra = {"logit_bias": {"65": 100}}
        page.keyboard.type("go\n")
        expect(page.locator(".answer")).to_contain_text("AAAA")
        expect(page.locator("#slots")).to_contain_text("decode")
        expect(page.locator("#slots")).to_contain_text("3 of 4 are idle")
        expect(page.locator(".chart", has_text="Slots and queue")).to_contain_text("1 running")
        expect(
            page.locator(".chart", has_text="Tokens a second").locator("polyline")
        ).to_be_attached()
        expect(page.locator("#stages")).to_contain_text("ready")
        page.keyboard.press("Escape") if how == "key" else page.get_by_text(
            "Stop", exact=True
        ).click()
        expect(page.locator(".figures")).to_contain_text("Stopped")
        wait_for(lambda: not server.busy_slots())
        server.stop()
        expect(page.get_by_role("status")).to_have_text("The server cannot be reached")


def test_an_image_is_sent_as_a_data_url(browser, tiny_server):
    picture = io.BytesIO()
    Image.new("RGB", (8, 8), "red").save(picture, "PNG")
    file = {"name": "red.png", "mimeType": "image/png", "buffer": picture.getvalue()}
    with Visit(browser, tiny_server) as visit:
        visit.page.locator("#files").set_input_files([file, file])
        visit.page.get_by_alt_text("Remove image 2").click()
        expect(visit.say("what?", "x").get_by_role("alert")).to_contain_text("image")
        image, text = visit.bodies[0]["messages"][0]["content"]
        assert image["image_url"]["url"].startswith("data:image/png;base64,")
        assert text == {"type": "text", "text": "what?"}
        assert visit.page.locator(".user img").evaluate("image => image.naturalWidth") == 8


def test_it_asks_for_a_key(browser, tiny_model):
    with Server(tiny_model, "--api-key", "right") as server, Visit(browser, server) as visit:
        for title, key in [("needs an API key", "wrong"), ("was refused", "right")]:
            expect(visit.page.get_by_role("dialog")).to_contain_text(title)
            visit.page.keyboard.type(f"{key}\n")
        expect(visit.page.get_by_label("Model")).to_have_value("tiny")
        expect(visit.say("hello", "let in")).to_contain_text("let in")


def test_one_of_several_keys_sees_the_slots_but_no_charts(browser, tiny_model):
    flags = ["--api-key", "ann,bob", "-np", 2, "-c", 1 << 18]
    with Server(tiny_model, *flags) as server, Visit(browser, server) as visit:
        expect(visit.page.get_by_role("dialog")).to_contain_text("needs an API key")
        visit.page.keyboard.type("ann\n")
        expect(visit.page.locator("#monitor-note")).to_contain_text("--admin-key")
        expect(visit.say("hello", "let in")).to_contain_text("let in")
        long = {"prompt": [1] * 100_000, "max_tokens": 1}
        with server.send("/v1/completions", long, headers="x-api-key: bob\r\n"):
            expect(visit.page.locator("#slots")).to_contain_text("another key's")
        expect(visit.page.get_by_role("status")).to_have_text("Ready")


def brightness(page):
    return Image.open(io.BytesIO(page.screenshot())).convert("L").resize((1, 1)).getpixel((0, 0))


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_a_phone(browser, tiny_server, scheme):
    with Visit(browser, tiny_server, color_scheme=scheme, **PHONE) as visit:
        page = visit.page
        visit.extra = {"grammar": f"root ::= {json.dumps(MARKDOWN)}"}
        page.get_by_label("Message", exact=True).fill("word" * 50)
        page.get_by_role("button", name="Send").tap()
        expect(page.locator(".figures")).to_contain_text("out")
        overflow = "node => node.scrollWidth - node.clientWidth"
        assert [page.locator(name).evaluate(overflow) for name in ["html", "#scroller"]] == [0, 0]
        expect(page.get_by_role("button", name="Send")).to_be_in_viewport(ratio=1)
        assert (brightness(page) > 128) == (scheme == "light")
        page.get_by_role("link", name="Monitor").tap()
        expect(page.locator(".chart").first).to_be_in_viewport()
        expect(page.locator("#chat")).to_be_hidden()
        assert page.locator("#monitor").evaluate(overflow) == 0
