"""The backbone's output, under the expert's adapter. It is the one view that is not frozen."""

from budwood.experts.views.view import View

VIEW = View("final", content=1)
