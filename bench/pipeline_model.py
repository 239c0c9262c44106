"""How long a pipeline takes, from how long one process does."""

from collections.abc import Callable
from dataclasses import dataclass

CHUNK_ROWS = 128  # The default --prefill-start, where a slow model's chunks stay.


@dataclass(frozen=True)
class Pipeline:
    stages: int
    step_ms: Callable[[float], float]  # For so many decoded rows, in one process.
    prefill_row_ms: float  # Likewise.
    delay_ms: float  # Of one link, one way.
    decode_share: float  # The slowest stage's share of a decoded row...
    prefill_share: float  # ...and of a prompt's row, which skips the head.
    row_transfer_ms: float = 0  # For one row of the stream to cross one link.

    def lap_ms(self, compute_ms: float, rows: float) -> float:
        """Once round the ring, with nothing in the way."""
        links = self.stages if self.stages > 1 else 0
        return compute_ms + links * (self.delay_ms + rows * self.row_transfer_ms)

    def decode(self, streams: int) -> float:
        """Tokens a second. Each stage works on a batch of its own."""
        batches = min(streams, self.stages)
        rows = streams / batches
        busiest_ms = batches * self.decode_share * self.step_ms(rows)
        return 1000 * streams / max(self.lap_ms(self.step_ms(rows), rows), busiest_ms)

    def speculation(self, tokens: float, step_ms: float) -> float:
        """For one stream that gains so many tokens from each step, and so from each lap."""
        return 1000 * tokens / self.lap_ms(step_ms, tokens)

    def prefill(self, tokens: int) -> float:
        """The first chunk's lap, and then the pace of the slowest stage."""
        chunk_ms = CHUNK_ROWS * self.prefill_row_ms
        lap_ms = self.lap_ms(chunk_ms, CHUNK_ROWS)
        pace_ms = max(self.prefill_share * chunk_ms, lap_ms / (self.stages + 1))
        return 1000 * tokens / (lap_ms + (tokens / CHUNK_ROWS - 1) * pace_ms)


def llama_70b(hosts: int, delay_ms: float, gb_per_s: float, tera_products: float) -> Pipeline:
    """Llama 3.1 70B in Q4_K_M, on like hosts with 10 Gbit/s between them."""
    layers, width, weight_gb, giga_products = 80, 8192, 42.5, 69.5
    head_layers = 1.2
    row_ms = giga_products / tera_products
    most_layers = -(-layers // hosts)
    return Pipeline(
        stages=hosts,
        step_ms=lambda rows: 1000 * weight_gb / gb_per_s + (rows - 1) * row_ms,
        prefill_row_ms=row_ms,
        delay_ms=delay_ms,
        decode_share=(most_layers + head_layers) / (layers + head_layers),
        prefill_share=most_layers / layers,
        row_transfer_ms=width * 32 / 10e9 * 1000,
    )
