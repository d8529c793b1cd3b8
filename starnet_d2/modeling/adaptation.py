"""Learning from many photos with image-level labels: the detector teaches itself their objects."""

from collections.abc import Callable

from .fitting import Fitting
from .memory import Memory

_ROUNDS = 4


class Adaptation(Fitting):
    def learn(
        self, memory: Memory, advance: Callable[[], object], go_on: Callable[[], bool]
    ) -> int:
        """Locate the objects; then, while `go_on`, detect them and fit the heat to those finds.

        Returns the number of such rounds.
        """
        located, labels, rounds = self._locate(advance), range(len(memory.names)), 0
        while rounds < _ROUNDS and go_on():
            located = self._detected(self._learn(located, self._shown(located)), labels)
            rounds += 1
            if rounds == _ROUNDS // 2:
                self.scale = self.model.scale(self._extents(located))
        shown = self._shown(located)
        for label, extent in enumerate(self._extents(located)):
            memory.keep(label, [one for one in shown if label in one.objects.labels], extent)
        return rounds
