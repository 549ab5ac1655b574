from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

version: str

class Sampling:
    seed: int
    temperature: float
    top_k: int
    top_p: float
    min_p: float
    typical_p: float
    repeat_last_n: int
    repeat_penalty: float
    presence_penalty: float
    frequency_penalty: float
    ignore_eos: int

class Generation:
    def next(self) -> tuple[str, bool] | None: ...
    def result(self) -> tuple[str, str, int, int, int, int]: ...
    def cancel(self) -> None: ...

class Model:
    def close(self) -> None: ...
    def describe(self) -> tuple[str, str, int, int, int, bool]: ...
    def tokenize(self, text: bytes, add_special: bool, spell_control: bool, /) -> list[int]: ...
    def detokenize(self, tokens: Sequence[int], spell_control: bool, /) -> str: ...
    def embed(self, texts: Sequence[str], /) -> NDArray[np.float32]: ...
    def default_sampling(self) -> Sampling: ...
    def start(
        self, roles: Sequence[str], texts: Sequence[str], max_tokens: int, stops: Sequence[str], sampling: Sampling, /
    ) -> Generation: ...

class Weight: ...

class Device:
    def name(self) -> str: ...
    def weight(self, format: str, shape: Sequence[int], data: NDArray[Any], /) -> Weight: ...
    def run(
        self, name: str, arrays: Sequence[NDArray[Any]], numbers: Sequence[float], weight: Weight | None, /
    ) -> NDArray[Any]: ...

def load(
    path: bytes | None,
    repository: str | None,
    device: str,
    context: int,
    threads: int,
    parallel: int,
    on_log: Callable[[str], object],
    on_progress: Callable[[str, float], object],
    /,
) -> Model: ...
def open_device(name: str, threads: int, /) -> Device: ...
def devices() -> list[str]: ...
def rope_frequencies(dimensions: int, base: float, /) -> list[float]: ...
