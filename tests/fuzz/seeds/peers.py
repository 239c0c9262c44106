"""What other processes say, and leave."""

import struct

from seeds.cases import compact


def stage():
    def commands(*rows):
        return b"".join(bytes(row).ljust(8, b"\0") for row in rows)

    span, copy, move, discard, send, damage = range(6)
    decoding = commands(
        *[(span, 0, 33, 1), (span, 0, 1, 2, 2), (send, 1)],
        *[(span, 34, 2, 3, 0, 2, 35), (move, 0, 1, 0), (move, 1, 3, 1), (send,)],
        *[(discard, 0, 3), (copy, 0, 0, 2), (span, 37, 0, 1, 0, 32), (send,)],
    )
    guessing = commands((span, 0, 1, 1), (send,), (span, 2, 0, 65), (send,))
    encoding = commands((span, 0, 3, 1, 0, 0, 0, 2), (send,))
    translating = commands(
        (span, 0, 3, 0, 0, 0, 0, 4), (send,), (span, 4, 1, 2, 0, 0, 0, 4), (send,)
    )
    steps = [(0, decoding), (1, decoding), (1, guessing), (2, encoding), (3, translating)]
    for model, each in steps:
        yield from (bytes([model, choice]) + each for choice in [0, 11, 21, 32, 47])
    for crossing in range(10):
        yield bytes([0, 11]) + commands((damage, crossing, 6 + 4 * crossing, 0, 1)) + guessing


def plugin():
    hello = '{"version":1}\n'
    yield hello + '{"tokens":[@,@,@],"decision":1}\n' * 4
    yield hello + '{"tokens":[@,7],"decision":2,"outcome":"a","elapsed_ms":1.5}\n{}\n' * 4
    yield hello + '{"tokens":[@],"decision":3,"position":4}\n' * 4 + '{"error":"no"}\n'
    yield hello + compact({"tokens": [1] * 64, "decision": 4}) + "\n{}\r{}\n"
    yield '{"error":"no"}\n'


def cache():
    for model in range(3):
        for kind in range(4):
            change = struct.pack("<BBH4s", kind, 1 + kind % 2, 300, b"\x01\x7c\xff\x7f")
            forge = struct.pack("<BB6x", 4, 1 + kind % 2)
            yield from (bytes([model]) + change + end for end in [b"", forge])
