"""Seeded JSON Schemas, each with a way to draw documents that are often valid."""

import random

NAMES = ["id", "name", "zeta", "alpha", "a b", 'q"uote', "Tromsø", "a/b", "items", "na", "🌊"]
TEXTS = ["", "a", "ab", "Tromsø", "潮", "🌊🌊", 'say "hi"\n', "back\\slash", "\x01", "x" * 9, "12"]
NUMBERS = [0, 1, -1, 7, 10, 99, -100, 255, 2**53 - 1, -(2**53) + 1, 2**63 - 1]
FRACTIONS = [0.5, -0.25, 0.1, 3.14159, 1e-7, -1234.5, 0.30000000000000004]
CONSTANTS = [*TEXTS, None, True, False, 0, 3, -2.5, 1e-7, [1, "a"], {"k": [None]}, [], {}]
PATTERNS = {
    r"^[a-z]+$": ["abc", "z"],
    r"^\d{3}-\d{4}$": ["555-0100"],
    r"^(?:[A-Z]{2}|\d+)(\.\w+)*$": ["AB", "12.x_1"],
    r"ab": ["ab", "cabin"],
    r"^#[0-9a-fA-F]{6}$|^$": ["#00ffAA", ""],
    r"^[^\s\"]{1,5}$": ["é\\"],
    r"^(?!\.)(?!.*\.\.)[a-c.]*[a-c]@x$": ["a.b@x"],
    r"\.txt$": ["a\n.txt"],
}
FORMATS = {
    "date": ["2024-02-29", "1999-12-31", "2023-02-29"],
    "time": ["23:59:59Z", "08:00:00.25+01:00"],
    "date-time": ["2000-02-29T12:00:00Z", "2025-06-30T01:02:03.456-07:00"],
    "duration": ["P1Y2M3DT4H5M6S", "PT1M", "P4W"],
    "email": ["a.b+c@example.org"],
    "hostname": ["a-b.example.com", "localhost"],
    "ipv4": ["192.168.0.1", "1.2.3.256"],
    "ipv6": ["::1", "2001:db8::8a2e:370:7334", "1:2:3:4:5:6:7:8", "::ffff:1.2.3.4"],
    "uri": ["https://user@example.com:80/a%20b?x=1#top", "urn:isbn:123", "file:///a"],
    "uri-reference": ["../a?b", "#x"],
    "uuid": ["123e4567-e89b-12d3-a456-426614174000"],
    "json-pointer": ["/a/~0b", ""],
    "regex": ["^a(b|c)+[0-9]$"],
    "unheard-of": ["anything"],
}


def short(value):
    """Among unique items, a number has one spelling, with at most six decimals."""
    return value if not isinstance(value, float) or value in FRACTIONS[:4] else 0.75


class Maker:
    """Each method returns a schema and a function that draws a document for it."""

    def __init__(self, seed):
        self.chance = random.Random(seed)
        self.section = self.chance.choice(["$defs", "definitions"])
        self.definitions = {}

    def maybe(self, share=0.5):
        return self.chance.random() < share

    def one_of(self, values):
        return lambda: self.chance.choice(values)

    def counts(self, schema, noun, most):
        low, high = sorted(self.chance.choices(range(most + 1), k=2))
        schema |= {f"min{noun}": low} if self.maybe(0.4) else {}
        schema |= {f"max{noun}": high} if self.maybe(0.6) else {}
        return schema

    def string(self, _):
        if self.maybe(0.3):
            name = self.chance.choice(list(FORMATS))
            return {"type": "string", "format": name}, self.one_of(FORMATS[name])
        if self.maybe(0.5):
            return self.counts({"type": "string"}, "Length", 9), self.one_of(TEXTS)
        pattern = self.chance.choice(list(PATTERNS))
        schema = {"type": "string", "pattern": pattern}
        schema |= {"maxLength": self.chance.randint(8, 12)} if self.maybe() else {}
        return schema, self.one_of(PATTERNS[pattern] + TEXTS[:2])

    def number(self, _):
        whole = self.maybe()
        low, high = sorted(self.chance.sample(NUMBERS + FRACTIONS[:5], 2))
        schema: dict[str, object] = {"type": "integer" if whole else "number"}
        if self.maybe(0.7):
            schema[self.chance.choice(["minimum", "exclusiveMinimum"])] = low
        if self.maybe(0.7):
            schema[self.chance.choice(["maximum", "exclusiveMaximum"])] = high
        values = [*NUMBERS, int(low) - 1, int(low) + 1, int(high) - 1, int(high) + 1]
        if self.maybe(0.2):
            schema["multipleOf"] = self.chance.choice([2, 5, 7, 1024] if whole else [0.5, 0.25])
            return schema, self.one_of([0, 10, 14, 2048, -35, 99] + ([] if whole else [0.5, 1.75]))
        return schema, self.one_of(values if whole else values + FRACTIONS)

    def constants(self, _):
        values = self.chance.sample(CONSTANTS, self.chance.randint(1, 5))
        schema = {"const": values[0]} if self.maybe(0.3) else {"enum": values}
        return schema, self.one_of(values + CONSTANTS[:2])

    def types(self, _):
        names = self.chance.sample(["null", "boolean", "integer", "string", "number"], 2)
        return {"type": names}, self.one_of([None, True, 4, "a", 0.5])

    def array(self, depth):
        if self.maybe(0.2):
            item, draw = self.chance.choice([self.number, self.string, self.types])(depth)
            schema = {"type": "array", "items": item, "uniqueItems": True}
            return self.counts(schema, "Items", 4), lambda: [short(draw()) for _ in range(3)]
        places = [self.any(depth - 1) for _ in range(self.chance.choice([0, 0, 1, 2]))]
        item, draw = self.any(depth - 1)
        schema = {"type": "array", "items": item if not places or self.maybe() else False}
        schema |= {"prefixItems": [place for place, _ in places]} if places else {}

        def document():
            return ([own() for _, own in places] + [draw(), draw()])[: self.chance.randint(0, 4)]

        return self.counts(schema, "Items", 3), document

    def object(self, depth, names=None):
        names = names or self.chance.sample(NAMES, self.chance.randint(1, 4))
        members = {name: self.any(depth - 1) for name in names}
        required = [name for name in reversed(names) if self.maybe()]
        schema = {"type": "object", "required": required, "title": "T"}
        schema["properties"] = {name: member for name, (member, _) in members.items()}
        extra = self.chance.choice([None, None, False, False, True, "typed", "patterned"])
        other, draw_other = self.any(0)
        if extra == "patterned":
            schema |= {"patternProperties": {"^x-": other}, "additionalProperties": False}
        elif extra is not None:
            schema["additionalProperties"] = other if extra == "typed" else extra
        if self.maybe(0.15):
            self.counts(schema, "Properties", len(names))

        def document():
            present = [name for name in names if name in required or self.maybe()]
            value = {name: members[name][1]() for name in present}
            return value | ({"x-more": draw_other()} if extra and self.maybe() else {})

        return schema, document

    def union(self, depth):
        branches = [self.any(depth - 1) for _ in range(self.chance.randint(2, 3))]
        schema = {"anyOf": [branch for branch, _ in branches]}
        return schema, lambda: self.chance.choice(branches)[1]()

    def exclusive(self, depth):
        if self.maybe():
            kinds = self.chance.choices([self.number, self.types, self.string], k=2)
            branches = [kind(0) for kind in kinds]
            for branch, _ in branches:
                branch.pop("multipleOf", None)
                branch.pop("format", None)
        else:
            branches = [self.tagged(depth, tag) for tag in ["cat", "dog", "eel"]]
        schema = {"oneOf": [branch for branch, _ in branches]}
        return schema, lambda: self.chance.choice(branches)[1]()

    def tagged(self, depth, tag):
        schema, draw = self.object(depth)
        schema["properties"] = {"kind": {"const": tag}} | schema["properties"]
        schema["required"].append("kind")
        return schema, lambda: {"kind": tag} | draw()

    def intersection(self, depth):
        if self.maybe():
            (one, draw), (other, _) = self.number(0), self.number(0)
            other.pop("multipleOf", None)
            other["type"] = one["type"]
            return {"allOf": [one, other]}, draw
        parts = [self.object(depth, names) for names in [NAMES[:2], NAMES[2:4]]]
        for part, _ in parts:
            for key in set(part) - {"type", "properties", "required"}:
                del part[key]

        def document():
            return {k: v for _, draw in parts for k, v in draw().items() if k in NAMES}

        return {"allOf": [part for part, _ in parts]}, document

    def reference(self, depth):
        name = f"part/{len(self.definitions)}"
        link = {"$ref": f"#/{self.section}/{name.replace('/', '~1')}"}
        self.definitions[name] = None
        inner, draw = self.any(depth - 1)
        if self.maybe():
            self.definitions[name] = inner
            return link, draw
        properties = {"value": inner, "next": {"anyOf": [link, {"type": "null"}]}}
        self.definitions[name] = {"type": "object", "properties": properties, "required": ["next"]}

        def document():
            return {"value": draw(), "next": document() if self.maybe() else None}

        return link, document

    def any(self, depth):
        kinds = [self.string, self.number, self.constants, self.types]
        nested = [self.array, self.object, self.object, self.union, self.reference]
        nested += [self.exclusive, self.intersection]
        return self.chance.choice(kinds if depth <= 0 else nested + kinds * (depth < 3))(depth)


def random_schema(seed):
    maker = Maker(seed)
    schema, draw = maker.any(maker.chance.randint(1, 3))
    return schema | {maker.section: maker.definitions}, draw
