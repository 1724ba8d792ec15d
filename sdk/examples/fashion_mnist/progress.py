"""A progress bar that is redrawn on a terminal, and leaves a line for each tenth in a log."""

import io
import sys

from tqdm import tqdm


class Progress:
    def __init__(self, total: int) -> None:
        self._total = total
        self._live = sys.stdout.isatty()
        screen = sys.stdout if self._live else io.StringIO()
        self._bar = tqdm(desc="training", total=total, unit="step", file=screen, ncols=90)

    def advance_to(self, done: int) -> None:
        before, done = self._bar.n, min(done, self._total)
        self._bar.update(done - before)
        if not self._live and done * 10 // self._total > before * 10 // self._total:
            self.say(str(self._bar))

    def say(self, text: str) -> None:
        """Prints above the bar."""
        self._bar.write(text, file=sys.stdout)
        sys.stdout.flush()

    def close(self) -> None:
        self._bar.close()
