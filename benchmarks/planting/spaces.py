"""Three realistic spaces, and the draws that a suite without kernvet would make."""

import random
from typing import Any

from kernvet.space.config import Config
from kernvet.space.draws import knob_at
from kernvet.space.knobs import Choice, Int
from kernvet.space.space import Space

FLAG = Choice([False, True])
RARE = Choice({False: 3, True: 1})
SPACES = {
    "attention": Space(
        dtype=Choice({"float16": 2, "bfloat16": 4, "float8": 1}),
        layout=Choice({"dense": 2, "padded": 1, "ragged": 1}),
        mask=Choice({"none": 2, "causal": 2, "left": 1, "right": 1, "band": 2}),
        backward=FLAG,
        sink=RARE,
        bias=RARE,
        batch=Int(1, 8, favourites=[1, 4]),
        heads=Int(1, 8),
        kv_heads=lambda c: Choice([n for n in range(1, 9) if c.heads % n == 0]),
        s_q=Int(1, 1024),
        s_kv=Int(1, 1024),
        d_v=Int(8, 256, step=8, favourites=[64, 128, 256]),
    )
    .where(lambda c: c.dtype != "float8" or c.d_v % 16 == 0)
    .where(lambda c: not (c.bias and c.layout == "ragged")),
    "matmul": Space(
        dtype=Choice({"float32": 1, "float16": 3, "bfloat16": 3, "int8": 1}),
        epilogue=Choice({"none": 4, "bias": 2, "relu": 1, "gelu": 1}),
        transpose_a=RARE,
        transpose_b=FLAG,
        accumulate=RARE,
        split_k=Choice({1: 4, 2: 1, 4: 1, 8: 1}),
        block=Int(16, 128, pow2=True),
        m=Int(1, 512),
        n=Int(1, 512),
        k=lambda c: Int(c.split_k, 512, favourites=[64, 256]),
    ).where(lambda c: c.dtype != "int8" or c.epilogue != "gelu"),
    "paged": Space(
        cache=Choice({"float16": 3, "bfloat16": 3, "float8": 1}),
        rope=Choice({"none": 2, "half": 1, "interleaved": 1}),
        graph=FLAG,
        alibi=RARE,
        shared_prefix=RARE,
        page=Choice({1: 1, 16: 4, 32: 2, 64: 1}),
        batch=Int(1, 16),
        group=Int(1, 8, pow2=True),
        d=Int(16, 256, step=16, favourites=[64, 128]),
        new=Int(1, 64),
        context=lambda c: Int(c.new, 2048),
    )
    .where(lambda c: not c.alibi or c.rope == "none")
    .where(lambda c: not c.shared_prefix or c.batch > 1),
}
COMPARED = {"attention": [("s_q", "s_kv")], "matmul": [("m", "n"), ("m", "k")], "paged": [("new", "context")]}


def uniform(space: Space, rng: random.Random) -> Config:
    """What a hand-written suite does: the same weights, uniform numbers, and another try if a constraint refuses."""
    while True:
        values: dict[str, Any] = {}
        for name in space.knobs:
            knob = knob_at(space, values, name)
            weights = list(knob.weights.values()) if isinstance(knob, Choice) else None
            values[name] = rng.choices(knob.ordered, weights)[0]
        config = Config(values)
        if all(rule.function(config) for rule in space.rules):
            return config
