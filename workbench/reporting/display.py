"""Display of result objects in a Python session."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from workbench.reporting.document import Block
from workbench.reporting.renderers.html import render_fragment


class SummaryDisplay(ABC):
    """An object that shows its summary as text in `repr` and as HTML in a notebook."""

    @abstractmethod
    def build_summary(self) -> Sequence[Block]: ...

    def __repr__(self) -> str:
        from workbench.reporting.renderers.terminal import render_text  # imports Rich

        return render_text(self.build_summary())

    def _repr_html_(self) -> str:
        return render_fragment(self.build_summary())
