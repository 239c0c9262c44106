"""Lark grammars of the kinds that tools have, each with texts that match and texts that do not."""

import lark

# The language of Codex's apply_patch.
PATCH = r"""
start: "*** Begin Patch" LF edit+ "*** End Patch" LF?
edit: "*** Add File: " path added+
    | "*** Delete File: " path
    | "*** Update File: " path ["*** Move to: " path] changes?
path: /(.+)/ LF
added: "+" /(.+)/? LF -> line
changes: (("@@" | "@@ " /(.+)/) LF | ("+" | "-" | " ") /(.+)/? LF)+ ("*** End of File" LF)?

%import common.LF
"""
SUMS = """
?start: sum
?sum: product | sum "+" product -> add | sum "-" product  // Left recursion, twice over.
?product: atom
        # A comment between alternatives.
        | product ("*" | "/") atom
?atom: NUMBER | NAME | "-" atom | "(" sum ")"
%import common.CNAME -> NAME
%import common (NUMBER, WS_INLINE)
%ignore WS_INLINE
"""
QUERY = r"""
start: "select"i names "from"i NAME ["where"i test] ("limit"i DIGIT~1..3)? ";"
names: NAME ("," NAME)~0..2
test: test ("and"i | "or"i) test | NAME _COMPARE (ESCAPED_STRING | SIGNED_INT)
NAME: LOWER (LOWER | DIGIT | "_")*
LOWER: "a".."z"
_COMPARE.2: /[<>]=?|=/
%import common (DIGIT, ESCAPED_STRING, SIGNED_INT, SQL_COMMENT, WS)
%ignore WS
%ignore SQL_COMMENT
"""
MARKUP = r"""
!start: element
element: "<" TAG ">" (element | TEXT)* "</" TAG ">"
TAG: /b|parameter|escape|arg_value/
TEXT: /[^<>]+/s
"""
ROUNDABOUT = r"""
start: first
first: maybe second "\x21" | "\u00e9"
second: first "?" | second "\"" |
maybe: "\\"?
"""
EXAMPLES = {
    "patch": (
        PATCH,
        [
            '*** Begin Patch\n*** Add File: é.py\n+print("a\\b")\r\n+\n+\t🦩\n*** End Patch\n',
            "*** Begin Patch\n*** Update File: a\n@@ f\n-<b>\n+{}\n *\n*** End Patch",
        ],
        [
            "*** Begin Patch\n*** End Patch",
            "*** Begin Patch\n*** Add File: a\nb\n*** End Patch",
            "*** Begin Patch\\n*** Delete File: a\\n*** End Patch",
        ],
    ),
    "sums": (SUMS, ["1", "(a1 + 2.5e3)*-b / 4-1"], ["", "1 2", "1+", "(1", "a\n+1"]),
    "query": (
        QUERY,
        ['SELECT a, b_1 from t -- all\nWhere a >= -1 or b = "\\"" and c<2 limit 1 0;'],
        ["select afrom t;", "select a from t --;", "select a,b,c,d from t;", "select A from t;"],
    ),
    "markup": (MARKUP, ['<b>"a"\n<b></b>\\</b>'], ["<b>", "<b><b></b>", "<i></i>"]),
    "roundabout": (ROUNDABOUT, ["é", "!", '\\é?""!', "\\\\!?!?!"], ["", "é?", "\\\\!"]),
}


def judge(grammar):
    """Without %ignore a terminal may end at any match, and with it only at the longest."""
    lexer = "dynamic" if "%ignore" in grammar else "dynamic_complete"
    parser = lark.Lark(grammar, lexer=lexer, ambiguity="forest")

    def parses(text):
        try:
            parser.parse(text)
        except lark.UnexpectedInput:
            return False
        return True

    return parses
