"""A run's progress: a bar on a terminal, and a line now and then in a log."""

import contextlib
import datetime
import sys
import time
from collections.abc import Iterator

import rich.console
import rich.progress

from lead_jax.runs import showing

LOG_SECONDS = 30


class Progress:
    """A plan's `Display`."""

    note = staticmethod(showing.note)

    @contextlib.contextmanager
    def decoding(self, done: int, total: int) -> Iterator[None]:
        self._before, self._done, self._total, self._tokens = done, done, total, 0
        self._started = self._logged = time.monotonic()
        console = rich.console.Console(stderr=True, force_jupyter=False)
        self._bar = rich.progress.Progress(
            rich.progress.BarColumn(),
            "{task.description}",
            console=console,
            disable=not sys.stderr.isatty(),  # rich would take a notebook for a terminal
            refresh_per_second=2,
        )
        self._task = self._bar.add_task(self._text(), total=total, completed=done)
        self._bar.start()
        try:
            yield
        finally:
            self._bar.live.stop()
        self.note(f"decoded at {self.tokens_per_second:,.0f} tokens/s, prefill included")

    @property
    def tokens_per_second(self) -> float:
        return self._tokens / max(time.monotonic() - self._started, 1e-9)

    def advance(self, tokens: int, rows: int) -> None:
        self._tokens += tokens
        self._done += rows
        self._bar.update(self._task, completed=self._done, description=self._text())
        if self._bar.disable and time.monotonic() > self._logged + LOG_SECONDS:
            self._logged = time.monotonic()
            showing.note(self._text())

    def _text(self) -> str:
        text = f"{self._done:,}/{self._total:,} rows, {self.tokens_per_second:,.0f} tokens/s"
        if self._done == self._before:
            return text
        pace = (time.monotonic() - self._started) / (self._done - self._before)
        return (
            f"{text}, {datetime.timedelta(seconds=round(pace * (self._total - self._done)))} left"
        )
